# Fakes of a guest with two connections from cloud-init and one from its user. nmcli prints what it modifies.
export ADDRESS=192.0.2.10
ip() { echo "2: ens3 inet $ADDRESS/24"; }
nmcli() {
    case $* in
    *--active) printf '%s\n' 'primary:ens3:cloud-init eth0' 'additional:ens4:cloud-init eth1' 'vpn:tun0:office' ;;
    'connection modify '*) shift 2 && echo "$*" ;;
    esac
}
