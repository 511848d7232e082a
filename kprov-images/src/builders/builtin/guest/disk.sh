# Writes the tree in which it runs to /build/disk.raw, a disk that boots by BIOS and by UEFI. Nothing is mounted,
# and there is no /dev.
set -eu
umask 022
export PATH=/usr/sbin:/usr/bin LC_ALL=C
cd /build

# In MiB. GRUB's core for BIOS has the first partition to itself.
core_start=1 esp_start=2 root_start=10
free=1792

copy_tree() {
    mkdir root
    for entry in /*; do
        case $entry in
        /build) ;;
        /dev | /proc | /run | /sys) mkdir "root$entry" ;;
        *) cp --archive --link "$entry" root/ ;;
        esac
    done
    # mmdebstrap lent the tree these files of the host's.
    rm -f root/etc/hostname root/etc/resolv.conf
    ln -s ../run/systemd/resolve/resolv.conf root/etc/resolv.conf
}

partition() {
    truncate --size $((root_start + root_size + 1))M disk.raw
    sfdisk --quiet --no-reread --no-tell-kernel disk.raw <<END
label: gpt
start=${core_start}MiB, size=$((esp_start - core_start))MiB, type=21686148-6449-6E6F-744E-656564454649
start=${esp_start}MiB, size=$((root_start - esp_start))MiB, type=uefi
start=${root_start}MiB, size=${root_size}MiB, type=linux, name=kprov-root
END
}

# Writes its input to the disk at byte $1.
write_at() {
    dd of=disk.raw bs=1M seek="$1" oflag=seek_bytes conv=notrunc status=none
}

# Prints a number as 8 bytes.
little_endian() {
    for bits in 0 8 16 24 32 40 48 56; do printf '%b' "\\0$(printf %o $(($1 >> bits & 255)))"; done
}

grub_image() {
    grub-mkimage --prefix '(,gpt3)/boot/grub' "$@" part_gpt ext2 normal test smbios linux boot
}

# What grub-bios-setup does, which wants a block device: boot.img holds the sector of the core at byte 92, and the
# core's first sector holds that of its second at byte 500.
install_for_bios() {
    sector=$((core_start * 2048))
    head -c 440 /usr/lib/grub/i386-pc/boot.img | write_at 0
    grub_image --format i386-pc --output core.img biosdisk
    write_at $((sector * 512)) <core.img
    little_endian $sector | write_at 92
    little_endian $((sector + 1)) | write_at $((sector * 512 + 500))
}

install_for_uefi() {
    mkdir -p EFI/BOOT
    grub_image --format x86_64-efi --output EFI/BOOT/BOOTX64.EFI efi_gop
    mformat -i esp.img -C -T $(((root_start - esp_start) * 2048)) -h 64 -s 32 ::
    mcopy -i esp.img -s EFI ::
    write_at ${esp_start}M <esp.img
}

copy_tree
# The file system's own tables and journal take a twentieth.
root_size=$((($(du -sm root | cut -f1) + free) * 20 / 19))
partition
install_for_bios
install_for_uefi
mke2fs -q -F -t ext4 -m 1 -L kprov-root -E offset=$((root_start << 20)),nodiscard,assume_storage_prezeroed=1 \
    -d root disk.raw ${root_size}M
