mkdir -p /etc/kubernetes/manifests /etc/cni/net.d /opt/cni/bin
# Otherwise the OS's plug-ins, which podman installs, would replace upstream's.
if [ "$IS_PACKAGED" = true ]; then
    for plugin in /usr/lib/cni/* /usr/libexec/cni/*; do
        [ ! -f "$plugin" ] || ln -sf "$plugin" /opt/cni/bin/
    done
fi
# shellcheck disable=SC2046 # Each word is a module's name.
modprobe -a $(cat /etc/modules-load.d/kprov.conf)
sysctl -qp /etc/sysctl.d/90-kprov.conf
systemctl --quiet enable "$RUNTIME_UNIT" kubelet kprov-pod-network kprov-volumes@provision kprov-volumes@reclaim
systemctl restart "$RUNTIME_UNIT"
