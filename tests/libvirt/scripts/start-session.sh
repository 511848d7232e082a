#!/bin/sh
# start-session.sh HOME BRIDGE: in a test's mount namespace, starts a session libvirtd for `nobody`, who may use BRIDGE.
set -e
home=$1
bridge=$2

mkdir /run/admin
mount -t tmpfs tmpfs /run/admin
cd /run/admin
mkdir etc work
mount -t overlay overlay -o lowerdir=/etc,upperdir=etc,workdir=work /etc
mkdir -p /etc/qemu
echo "allow $bridge" >/etc/qemu/bridge.conf
install -m 4755 /usr/lib/qemu/qemu-bridge-helper helper
mount --bind helper /usr/lib/qemu/qemu-bridge-helper
cp -a /dev/net/tun tun
chmod 666 tun
mount --bind tun /dev/net/tun
install -d -o nobody "$home"
env -i PATH=/usr/sbin:/usr/bin HOME="$home" XDG_RUNTIME_DIR="$home" \
    setpriv --reuid nobody --regid nogroup --clear-groups libvirtd --daemon
