systemctl --quiet disable --now kprov-overlay || true
ip rule delete priority "$ROUTING_TABLE" || true
ip route flush table "$ROUTING_TABLE" || true
[ ! -e /sys/class/net/kprov0 ] || ip link set kprov0 down
