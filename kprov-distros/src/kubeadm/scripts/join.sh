# Standard input has the discovery kubeconfig on one line, followed by the kubelet's client certificate and key.
read -r discovery
(
    umask 077
    printf '%s' "$discovery" >"$DISCOVERY_FILE"
    cd /var/lib/kubelet/pki || exit
    cat >kubelet-client-first.pem
    ln -sf "$PWD/kubelet-client-first.pem" kubelet-client-current.pem
)
export GOGC=400
if [ "$IS_CONTROL_PLANE" = true ]; then
    # The node joins etcd before it starts an API server, which would restart until then and slow etcd down.
    deferred_phases=control-plane-prepare/control-plane,kubelet-wait-bootstrap,control-plane-join/mark-control-plane
    kubeadm join --config "$CONFIG_FILE" --skip-phases "preflight,$deferred_phases,wait-control-plane"
    kubeadm join phase control-plane-prepare control-plane --config "$CONFIG_FILE"
    kubeadm join --config "$CONFIG_FILE" \
        --skip-phases preflight,control-plane-prepare,check-etcd,kubelet-start,etcd-join,control-plane-join
    kubeadm join phase control-plane-join mark-control-plane --config "$CONFIG_FILE"
else
    kubeadm join --config "$CONFIG_FILE" --skip-phases preflight
fi
rm "$DISCOVERY_FILE"
systemctl start --no-block kprov-volumes@provision kprov-volumes@reclaim
