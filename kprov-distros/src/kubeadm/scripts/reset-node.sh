# kubeadm reuses existing files, and those from an attempt that failed or lost power may be incomplete.
# This runs only on a machine that is not a member of the cluster.
if [ -e /etc/kubernetes/pki/apiserver.key ] || [ -e /var/lib/kubelet/config.yaml ]; then
    systemctl stop kubelet
    pkill -KILL -x 'etcd|kube-apiserver' || true
    rm -rf /etc/kubernetes/*.conf /etc/kubernetes/manifests/* /var/lib/kubelet/pki/kubelet-client-* /var/lib/etcd
    find /etc/kubernetes/pki -type f 2>/dev/null | grep -vxFf /var/lib/kprov/files | xargs -r rm
fi
