# Adds the fake rke2 to root/, and packs etcd and kube-apiserver in place of the core images.
install -D "$FAKE_DISTRO" root/bin/rke2
strip root/bin/rke2
cp "$CONFIG_KEYS" root/share/rke2/keys.json
tar -chf rke2-images-core.linux-amd64.tar.zst -C "${ETCD%/*}" etcd -C "${API_SERVER%/*}" kube-apiserver
