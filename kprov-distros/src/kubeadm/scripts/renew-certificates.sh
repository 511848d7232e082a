kubeadm certs renew all
# The kubelet restarts these with the new files. An API server in graceful shutdown would be mistaken for the new one.
pkill -KILL -x 'etcd|kube-apiserver|kube-controller|kube-scheduler' || true
