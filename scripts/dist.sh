#!/usr/bin/env bash
# dist.sh FOLDER: packs $ROOKERY and what goes with it as a tarball and as a .deb.
set -euo pipefail
umask 022

out=$1
scripts=$(dirname "$0")
version=$("$ROOKERY" --version)
version=${version#rookery }
name=rookery-$version-$(uname -m)-linux
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$out"

# The tarball is the inside of a prefix, so it runs where it is unpacked, or from /usr/local.
"$scripts/install.sh" /usr/local "$stage/tar"
mv "$stage/tar/usr/local" "$stage/$name"
tar --create --gzip --owner 0 --group 0 --sort name --file "$out/$name.tar.gz" --directory "$stage" "$name"

"$scripts/install.sh" /usr "$stage/deb"
install -D -m 755 -t "$stage/deb/DEBIAN" "$scripts"/deb/*
# dpkg-shlibdeps works only beside a source package's control file.
mkdir "$stage/debian" && touch "$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps -O deb/usr/bin/rookery)
cat >"$stage/deb/DEBIAN/control" <<END
Package: rookery
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-The Rookery project}
Installed-Size: $(du -sk "$stage/deb/usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, adduser, procps
Suggests: libgssapi-krb5-2
Section: net
Priority: optional
Description: drop-in replacement for Apache ZooKeeper
 A coordination server, shell and load tool in one program. It takes
 ZooKeeper's clients, zoo.cfg and data as they are.
END
dpkg-deb --build --root-owner-group -Zgzip "$stage/deb" "$out" >/dev/null
ls "$out/$name.tar.gz" "$out/rookery_$version"_*.deb
