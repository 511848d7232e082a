#!/bin/sh
# Prepares a new namespace to act as a hypervisor.
set -e

# Without udev's usual mode on /dev/kvm, libvirt discards its cached QEMU capabilities at every call.
if [ -c /dev/kvm ]; then
    mkdir /run/kvm
    mount -t tmpfs tmpfs /run/kvm
    cp -a /dev/kvm /run/kvm
    chgrp kvm /run/kvm/kvm
    chmod 660 /run/kvm/kvm
    mount --bind /run/kvm/kvm /dev/kvm
fi
hostname hypervisor
mkdir -m 711 /var/lib/libvirt/images
