#!/bin/sh
# build-cached.sh CACHE NAME: builds CACHE/NAME, unless the current version of its build script already has.
set -eu
cache=$1
name=$2
directory=$cache/$name

case $name in
kcli) set -- tests/bench/install-kcli ;;
releases) set -- tests/cli/tools/build-releases ;;
stock) set -- tests/bench/stock-recipe prepare ;;
upstream) set -- tests/libvirt/tools/build-upstream "$cache/stock" ;;
vcsim) set -- tests/vsphere/tools/build-vcsim ;;
*) echo "unknown test cache directory: $name" >&2 && exit 2 ;;
esac

if cmp -s "$1" "$directory/made-by"; then
    exit 0
fi
rm -rf "$directory"
mkdir -p "$cache/bin"
"$@" "$directory"
if [ "$name" = vcsim ]; then
    mv "$directory/bin/vcsim" "$directory/bin/govc" "$cache/bin/"
fi
cp "$1" "$directory/made-by"
