# Where there is a network:  kprov -f air-gap.yaml bundle
# Where there is none:       kprov -f air-gap.yaml up --bundle kprov-bundle.tar
name: air-gap
network: { egress: false }
pools:
  control-plane: {}
  worker: { count: 2 }
  # For your own images. `kprov services` shows how to push to it.
  registry: { services: [registry, dns], disk: 40GiB }
