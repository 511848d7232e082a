directory=$(mktemp -d -p /var/tmp)
cd "$directory" || exit
tar -xzf -
(cd cri-o && bash ./install)
# With either default network, pods would start on a local bridge before the CNI is installed.
rm -rf "$directory" /etc/cni/net.d/*crio* /etc/cni/net.d/*podman*
