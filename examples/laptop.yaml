# Two nodes as your own user, with no root and no daemon.
name: laptop
hypervisors:
  qemu:
    # A Service with the node port 30080 answers at http://127.0.0.1:8080.
    ports: [{ host: 8080, machine: worker-1, port: 30080 }]
pools:
  control-plane: { memory: 3GiB }
  worker: { memory: 2GiB }
