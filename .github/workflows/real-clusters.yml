# What needs KVM and the internet: stock images, upstream's releases and the built-in charts.
name: Real clusters

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  cluster:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        file:
          - "{ version: stable, os: builtin }"
          - "{ version: stable, os: builtin, runtime: cri-o }"
          - "{ version: stable, os: ubuntu-22.04 }"
          - "{ version: stable, os: ubuntu-24.04 }"
          - "{ version: stable, os: ubuntu-26.04 }"
          - "{ version: stable, os: debian-12 }"
          - "{ version: stable, os: debian-13 }"
          - "{ version: stable, os: centos-stream-9 }"
          - "{ version: stable, os: centos-stream-10 }"
          - "{ version: stable, os: rocky-9 }"
          - "{ version: stable, os: rocky-10 }"
          - "{ version: stable, os: fedora-43 }"
          - "{ version: stable, os: fedora-44 }"
          - "{ version: stable, os: fedora-45 }"
          - "{ version: stable, distro: rke2 }"
          - "{ version: stable, network: { cni: calico } }"
          - "{ version: stable, network: { cni: cilium } }"
          - "{ version: stable, network: { cni: flannel } }"
          - "{ version: stable, addons: { metallb: {}, ingress: {}, metrics-server: {} } }"
          - "{ version: stable, addons: { logging: {} }, pools: { worker: { memory: 6G } } }"
          - "{ version: stable, addons: { rook: { pool: worker } }, pools: { worker: { memory: 8G, extra_disks: [20G] } } }"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install kprov and its prerequisites
        run: |
          sudo apt-get update
          sudo apt-get install --yes debian-archive-keyring mmdebstrap qemu-system-x86 qemu-utils uidmap
          sudo chown "$USER" /dev/kvm
          rustup default stable
          rustup update stable
          cargo install --locked --path cli
      - name: Write the cluster file
        env:
          CLUSTER_FILE: ${{ matrix.file }}
        run: printf '%s\n' "$CLUSTER_FILE" >kprov.yaml
      - name: Create the cluster
        run: kprov up --backend qemu
      - name: Check that nothing is left to do
        run: kprov plan --output json | jq --exit-status '.actions == []'
      - name: Restart the cluster
        run: kprov stop && kprov start
      - name: Delete the cluster
        run: kprov down --yes
