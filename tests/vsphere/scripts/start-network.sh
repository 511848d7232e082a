#!/bin/sh
# start-network.sh LEASE_FILE: in a test's network namespace, creates the bridge br0 with a DHCP server.
set -e
ip link add br0 type bridge
ip address add 10.77.0.1/24 dev br0
ip link set br0 up
dnsmasq -C /dev/null -u root -i br0 -R --no-ping -F 10.77.0.50,10.77.0.99,12h --pid-file= -l "$1"
