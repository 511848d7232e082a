# One cluster on three hosts that share no network. kprov joins them with WireGuard.
name: spread
hypervisors:
  rack1: { backend: libvirt, uri: "qemu+ssh://lab@rack1.example.test/system" }
  rack2: { backend: libvirt, uri: "qemu+ssh://lab@rack2.example.test/system" }
  rack3: { backend: libvirt, uri: "qemu+ssh://lab@rack3.example.test/system" }
pools:
  control-plane: { count: 3 }
  worker: { count: 4, memory: 8GiB, on: [rack2, rack3] }
