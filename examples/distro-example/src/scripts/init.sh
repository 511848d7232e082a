# The image has a volume provisioner that this distro does not configure.
systemctl --quiet disable kprov-volumes@provision kprov-volumes@reclaim

# The preflight checks would pull images.
kubeadm init --config "$CONFIG_FILE" --skip-token-print --skip-phases preflight,addon/coredns </dev/null

# The image's CoreDNS rejects kubeadm's default Corefile. kubeadm keeps an existing one, which is on standard input.
export KUBECONFIG=/etc/kubernetes/admin.conf
corefile=$(cat)
kubectl -n kube-system delete configmap coredns --ignore-not-found
kubectl -n kube-system create configmap coredns --from-literal "Corefile=$corefile"
kubeadm init phase addon coredns --config "$CONFIG_FILE"
