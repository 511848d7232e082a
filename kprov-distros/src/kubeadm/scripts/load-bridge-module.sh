if ! modprobe br_netfilter; then
    echo 'the running kernel has no br_netfilter: if a newer one is installed, run "kprov stop", then "kprov up"' >&2
    false
fi
