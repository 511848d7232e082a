# The positional parameters are the arguments of `kubeadm upgrade`.
if [ "$RENEW_ETCD_CERTIFICATES" = true ]; then
    for name in server peer healthcheck-client; do kubeadm certs renew "etcd-$name"; done
fi
GOGC=400 kubeadm upgrade "$@"
mv "/usr/bin/$STAGED_KUBELET" /usr/bin/kubelet
systemctl restart kubelet
