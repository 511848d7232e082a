#!/bin/sh
# Downloads one file through each of two Services, and prints its size if the copies are equal.
set -eu
for host in headless cluster-ip; do
    until timeout 30 wget -qO "/tmp/$host" "$host/data"; do sleep 1; done
done
cmp /tmp/headless /tmp/cluster-ip
echo "received $(wc -c </tmp/headless)"
