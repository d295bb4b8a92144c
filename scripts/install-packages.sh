#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing, as root or through sudo.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so make sure that these are installed: $*" >&2
    exit 0
fi

missing=()
for package in "$@"; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        missing+=("$package")
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
((EUID == 0)) || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install --no-install-recommends "${missing[@]}"
