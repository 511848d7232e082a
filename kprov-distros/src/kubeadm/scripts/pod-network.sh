#!/bin/sh -eu
# Configures this node's part of the pod network, at every boot and whenever nodes are added.
# The sourced file sets address, subnet, pods, services, and most, which is the maximum MTU.
# shellcheck disable=SC2154 source=/dev/null
. /etc/kprov/pod-network

# shellcheck disable=SC2046 # The second word is the interface's name.
until set -- $(ip -o -4 address show to "$address") && [ $# -gt 1 ]; do sleep 0.2; done
read -r mtu <"/sys/class/net/$2/mtu"
[ "$mtu" -le "$most" ] || mtu=$most
ip -batch /etc/kprov/pod-routes

# A packet that still has a ClusterIP after kube-proxy's rules matches no Service, and must not reach the uplink.
nft -f - <<END
table ip kprov
delete table ip kprov
table ip kprov {
    chain unknown-services {
        type filter hook postrouting priority filter
        ip daddr $services drop
    }
    # Pods that are older than the overlay have a larger MTU than the overlay.
    chain segment-size {
        type filter hook forward priority mangle
        tcp flags syn tcp option maxseg size set rt mtu
    }
    chain leaving-pods {
        type nat hook postrouting priority srcnat + 1
        ip saddr $subnet ip daddr != $pods masquerade
    }
}
END

cat >/etc/cni/net.d/10-kprov.conflist <<END
{
  "cniVersion": "1.0.0",
  "name": "kprov",
  "plugins": [
    {
      "type": "ptp",
      "mtu": $mtu,
      "ipam": {"type": "host-local", "dataDir": "/run/kprov-pods", "subnet": "$subnet", "routes": [{"dst": "0.0.0.0/0"}]}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
END
