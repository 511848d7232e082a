for name in etcd kube-apiserver; do
    # shellcheck disable=SC2012 # The kubelet's log file names contain no special characters.
    log=$(ls -t "/var/log/containers/$name"-*.log 2>/dev/null | head -n 1)
    [ -z "$log" ] || tail -n 4 "$log" | cut -d ' ' -f 4- | cut -c -300 | sed "s/^/$name: /"
done
journalctl -qu kubelet -n 8 -o cat | cut -c -300 | sed 's/^/kubelet: /'
