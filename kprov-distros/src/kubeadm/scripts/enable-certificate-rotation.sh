# Moves the kubelet's client certificate to where it is rotated. kubeadm's own phase for this restarts the kubelet.
cd /var/lib/kubelet/pki || exit
(umask 077; for part in certificate key; do
    sed -n "s/^ *client-$part-data: //p" /etc/kubernetes/kubelet.conf | base64 -d
done >kubelet-client-first.pem)
ln -sf "$PWD/kubelet-client-first.pem" kubelet-client-current.pem
sed -Ei "s#(client-(certificate|key))-data: .*#\1: $PWD/kubelet-client-current.pem#" /etc/kubernetes/kubelet.conf
