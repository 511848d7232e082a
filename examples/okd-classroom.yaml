# OKD for a class: DNS, a mirror registry, logins, infra nodes and logging.
name: class
distro: okd
hypervisors:
  local: { backend: libvirt }
pools:
  control-plane: { count: 3 }
  worker: { count: 3 }
  infra: { count: 2, memory: 24GiB, taints: ["node-role.kubernetes.io/infra:NoSchedule"] }
  services: { services: [balancer, dns, files, registry], disk: 100GiB }
okd: { mirror: true }
addons:
  authentication:
    htpasswd: { users: 30 }
  infra: { retention: 7d }
  logging:
    node_role: infra
    # A storage class that you have added.
    storage_class: standard
    s3:
      endpoint: https://s3.example.test
      bucket: logs
      access_key: { env: S3_ACCESS_KEY }
      secret_key: { env: S3_SECRET_KEY }
