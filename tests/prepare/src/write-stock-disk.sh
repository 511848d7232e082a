#!/bin/sh
# Writes disk.qcow2 in the current directory: Debian 13 with what distinguishes stock cloud images from the built-in OS.
# It boots by BIOS through GRUB's cloud configuration, has predictable interface names, and runs NetworkManager and
# AppArmor. The script needs root and a mount namespace of its own.
set -eu
system='apparmor ca-certificates cloud-guest-utils cloud-init dbus dbus-user-session e2fsprogs grub-cloud-amd64
initramfs-tools iproute2 kmod libpam-systemd linux-image-cloud-amd64 network-manager openssh-server polkitd procps sudo
systemd-sysv udev zstd'
# The guests have no route to a repository.
recipe='conntrack containerd containernetworking-plugins iptables keepalived nftables runc wireguard-tools'
truncate --size 4G disk.raw
printf 'label: gpt\nsize=2MiB, type=21686148-6449-6E6F-744E-656564454649\ntype=linux\n' | sfdisk --quiet disk.raw
device=$(losetup --find --show --partscan disk.raw)
# The kernel postpones the detachment until the mount namespace has ended.
trap 'losetup --detach "$device"' EXIT
partx --update "$device"
mkfs.ext4 -q "${device}p2"
mkdir root
mount "${device}p2" root
mmdebstrap --variant=apt --skip=check/empty --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --include="$system $recipe" trixie root
for directory in dev proc sys; do mount --bind "/$directory" "root/$directory"; done
echo "UUID=$(blkid --match-tag UUID --output value "${device}p2") / ext4 defaults 0 1" >root/etc/fstab
echo 'system_info: { network: { renderers: [network-manager], activators: [network-manager] } }' \
    >root/etc/cloud/cloud.cfg.d/90-network-manager.cfg
# These arguments make an emulated guest faster.
echo "GRUB_CMDLINE_LINUX_DEFAULT='mitigations=off highres=off norandmaps init_on_alloc=0'" \
    >root/etc/default/grub.d/90-emulated.cfg
chroot root grub-install --target=i386-pc "$device"
chroot root update-grub
# Without udev's links, GRUB names the loop device.
sed -i "s|root=${device}p2|root=$(cut -d' ' -f1 root/etc/fstab)|" root/boot/grub/grub.cfg
rm -f root/etc/hostname root/etc/resolv.conf root/etc/ssh/ssh_host_*
: >root/etc/machine-id
fstrim root
umount --recursive root
qemu-img convert -O qcow2 disk.raw disk.qcow2
