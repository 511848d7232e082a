#!/bin/sh
# Appends this process's group id to `<script>.groups`, and runs QEMU.
cut -d' ' -f5 /proc/$$/stat >>"$0.groups"
exec qemu-system-x86_64 "$@"
