# Writes the files that Ubuntu's podman brings, and a CRI-O bundle whose installer does nothing.
mkdir -p etc/cni/net.d etc/modules-load.d usr/lib/cni var/tmp cri-o
touch etc/cni/net.d/87-podman-bridge.conflist etc/modules-load.d/kprov.conf usr/lib/cni/ptp cri-o/install
tar -czf cri-o.tar.gz cri-o
