# RKE2 with vSphere's cloud provider and CSI driver.
name: rke2
distro: rke2
version: stable
hypervisors:
  vsphere:
    url: vcenter.example.test
    user: lab@vsphere.local
    password: { env: VSPHERE_PASSWORD }
    cluster: lab
    network: VM Network
    template: templates/ubuntu-24.04
network:
  cidr: 10.20.0.0/24
  range: 10.20.0.50-10.20.0.69
pools:
  control-plane: { count: 3, cpus: 4, memory: 4GiB }
  worker: { count: 2, cpus: 4, memory: 8GiB }
addons:
  vsphere: {}
