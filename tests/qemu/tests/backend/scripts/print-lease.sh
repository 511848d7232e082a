#!/bin/sh
# A udhcpc event script that prints the lease.
# shellcheck disable=SC2154 # udhcpc sets these variables.
[ "$1" != bound ] || echo "$ip/$mask $router $dns $hostname $domain $lease" | tr -s ' '
