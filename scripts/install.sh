#!/usr/bin/env bash
# install.sh PREFIX [DESTDIR]: copies $ROOKERY and what goes with it. It writes no live configuration.
set -euo pipefail

prefix=${1%/}
to=${2:-}$prefix
root=$(dirname "$0")/..
[[ $1 == /* ]] || { echo "PREFIX must be an absolute path, not '$1'" >&2 && exit 2; }

install -d "$to"/{bin,lib/systemd/system,share/rookery,share/doc/rookery/docs}
install -m 755 "$ROOKERY" "$to/bin/rookery"
install -m 755 "$root"/scripts/{zkServer.sh,zkCli.sh,zkEnv.sh} "$to/bin"
install -m 644 "$root/scripts/zoo_sample.cfg" "$to/share/rookery"
install -m 644 "$root"/*.md "$to/share/doc/rookery"
install -m 644 "$root"/docs/* "$to/share/doc/rookery/docs"
unit=$(<"$root/scripts/rookery.service")
printf '%s\n' "${unit//\/usr\/local\/bin\/rookery/"$prefix/bin/rookery"}" >"$to/lib/systemd/system/rookery.service"
chmod 644 "$to/lib/systemd/system/rookery.service"
