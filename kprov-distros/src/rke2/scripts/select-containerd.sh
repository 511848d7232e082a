export PATH="/var/lib/rancher/rke2/bin:$PATH" CONTAINERD_ADDRESS=/run/k3s/containerd/containerd.sock
