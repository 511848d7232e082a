# Runs Ignition on the mounted root file system. CoreOS runs it in the initramfs.
modprobe qemu_fw_cfg
printf '#!/bin/sh\ncat >/dev/null' >/usr/local/bin/setfiles
chmod +x /usr/local/bin/setfiles
until ip route | grep -q default; do
    sleep 0.5
done
for stage in fetch files; do
    ignition --platform qemu --root / --log-to-stdout --stage "$stage"
done
echo 'core ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/core
systemctl reset-failed
systemctl restart ssh
