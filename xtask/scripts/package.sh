#!/bin/sh
# package.sh VERSION TARGET_DIRECTORY DEPENDENCIES: writes a tarball and a .deb to TARGET_DIRECTORY/dist.
set -eu
version=$1
release=$2/release
output=$2/dist
stage=$2/dist-stage
dependencies=$3
workspace=$PWD

# File modes in the archives must not depend on the caller's umask.
umask 022
rm -rf "$output" "$stage"
mkdir -p "$output" "$stage/DEBIAN" "$stage/usr"
cd "$stage/usr"
install -Dm755 "$release/kprov" bin/kprov
install -Dm644 -t lib/kprov "$release/libkprov_backend_libvirt.so"
install -Dm644 -t share/doc/kprov "$workspace/README.md" "$workspace/CHANGELOG.md" "$workspace/LICENSE"
install -Dm644 -t share/doc/kprov/docs "$workspace"/docs/*.*
install -Dm644 -t share/doc/kprov/examples "$workspace"/examples/*.yaml

mkdir -p share/man/man1 share/bash-completion/completions share/zsh/vendor-completions share/fish/vendor_completions.d
"$release/examples/manual" man share/man/man1
gzip -9n share/man/man1/*
bin/kprov completions bash >share/bash-completion/completions/kprov
bin/kprov completions zsh >share/zsh/vendor-completions/_kprov
bin/kprov completions fish >share/fish/vendor_completions.d/kprov.fish

architecture=$(dpkg --print-architecture)
# The binary needs the C library that it was built against.
libc=$(getconf GNU_LIBC_VERSION)
cat >"$stage/DEBIAN/control" <<END
Package: kprov
Version: $version
Architecture: $architecture
Maintainer: The kprov project
Section: admin
Priority: optional
Depends: libc6 (>= ${libc#glibc }), libgcc-s1, $dependencies
Recommends: libvirt0
Description: turns hypervisors into working Kubernetes clusters with one command
END

chmod -R go=rX "$stage"
tar -czf "$output/kprov-$version-$(uname -m)-linux.tar.gz" --owner=0 --group=0 --sort=name \
    --transform "s/^usr/kprov-$version/" -C "$stage" usr
dpkg-deb -Zgzip --root-owner-group --build "$stage" "$output"
