# Three control planes behind HAProxy, with Ceph, MetalLB and ingress.
name: storage
hypervisors:
  local: { backend: libvirt, uri: "qemu:///system" }
endpoint: haproxy
network: { cni: calico }
pools:
  control-plane: { count: 3 }
  worker: { count: 2, memory: 4GiB }
  ceph: { count: 3, memory: 8GiB, extra_disks: [50GiB] }
addons:
  metallb: {}
  rook: { pool: ceph }
  ingress: { controller: haproxy }
