# On a node that has joined, prepares the replacement of its runtime.
[ -e /etc/kubernetes/kubelet.conf ] || exit 0
# Nothing is replaced unless the registry can be reached. No pod would start without the new sandbox image.
crictl --runtime-endpoint "$CRI_SOCKET" pull "$PAUSE_IMAGE"
# A node from packages has the OS's runtime, whose next update would overwrite upstream's. Removing it would stop it.
if command -v apt-mark >/dev/null && [ -e /var/lib/dpkg/info/containerd.list ]; then
    apt-mark hold containerd runc
fi
