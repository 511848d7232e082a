#!/bin/sh
# A libvirt QEMU hook that blocks the start of each domain, and creates /run/blocked/DOMAIN.
if [ "$2" = prepare ]; then
    touch "/run/blocked/$1"
    sleep 600
fi
