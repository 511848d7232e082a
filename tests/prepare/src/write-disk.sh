#!/bin/sh
# Writes the qcow2 file $3: the base disk $1, with the native image $2 as its root file system. It works in the current
# directory, which is on the file system of $2.
set -eu
cp -al "$2" root
# Reverts the native backend's adapt-containerd.sh. `sed -i` leaves the linked original unchanged.
sed -i -e 's/^SystemdCgroup = false/SystemdCgroup = true/' -e '/^restrict_oom_score_adj/d' root/etc/containerd/config.toml
qemu-img convert -O raw "$1" disk.raw
sfdisk --quiet --list --output Start,Sectors disk.raw | tail -n 1 | {
    read -r start sector_count
    fallocate --punch-hole --offset $((start * 512)) --length $((sector_count * 512)) disk.raw
    mke2fs -qF -t ext4 -m 1 -L kprov-root -E offset=$((start * 512)),nodiscard -d root disk.raw $((sector_count / 2))k
}
qemu-img convert -O qcow2 disk.raw "$3"
