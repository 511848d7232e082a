if [ "$(getenforce 2>/dev/null)" = Enforcing ] && ! rpm -q --quiet rke2-selinux; then
    echo "SELinux is enforcing, and RKE2 then needs its policy: use an image that has rke2-selinux, or another OS" >&2
    exit 1
fi
tar --no-same-owner --no-overwrite-dir -xzf - -C /usr/local
# firewalld's rules drop the packets that the pod network forwards.
systemctl --quiet disable --now firewalld 2>/dev/null || true
systemctl daemon-reload
