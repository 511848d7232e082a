#!/bin/sh
# A fake vmware-rpctool. It reads the guestinfo from a separate disk, which has one "KEY VALUE" pair per line.
case $1 in
info-get\ *) tr -d '\0' </dev/vda | sed -n "s/^${1#info-get } //p" | grep . || { echo 'No value found' >&2; exit 1; } ;;
info-set\ *) ;;
*) exit 1 ;;
esac
