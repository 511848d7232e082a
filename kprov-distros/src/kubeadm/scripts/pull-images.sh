kubeadm config images pull --kubernetes-version "v$KUBERNETES_VERSION" --cri-socket "$CRI_SOCKET"
crictl pull "$PAUSE_IMAGE"
crictl pull "$BUSYBOX_IMAGE"
