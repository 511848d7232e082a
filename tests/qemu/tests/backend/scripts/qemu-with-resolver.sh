#!/bin/sh
# Runs QEMU in a private mount namespace, with `<script>.conf` as /etc/resolv.conf.
# shellcheck disable=SC2016 # The inner shell expands these parameters.
exec unshare --mount sh -c 'mount --bind "$0.conf" /etc/resolv.conf && exec qemu-system-x86_64 "$@"' "$0" "$@"
