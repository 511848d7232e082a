cut -d: -f6 /etc/passwd | while read -r home; do rm -f "$home"/.ssh/authorized_keys*; done
rm -rf "$KEYS_DIRECTORY" /etc/ssh/ssh_host_* "$NETWORK_FILE" /etc/netplan/50-cloud-init.yaml /var/lib/dbus/machine-id \
    /etc/systemd/network/10-cloud-init-* /etc/NetworkManager/system-connections/cloud-init-* \
    /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/data /var/log/cloud-init*.log /var/log/journal/*
[ ! -d "$MARKERS_DIRECTORY" ] || find "$MARKERS_DIRECTORY" -type f ! -name installed -delete
systemctl stop systemd-random-seed.service 2>/dev/null || true
rm -f /var/lib/systemd/random-seed
if mountpoint -q /etc/machine-id; then umount /etc/machine-id; fi
: >/etc/machine-id
sync
fstrim / 2>/dev/null || true
(sleep 1; systemctl poweroff) </dev/null >/dev/null 2>&1 &
