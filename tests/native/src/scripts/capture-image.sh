#!/bin/sh
# Copies the file system of the machine whose directory is $1 to `root`.
set -eu
ln -s "$1" machine
mount -t overlay -o ro,lowerdir=machine/upper:machine/image overlay mount
cp -a mount root
cp -a machine/containerd root/var/lib/
