# Standard input is a kubeconfig with the cluster's CA and a bootstrap token.
(umask 077 && cat >/run/kprov-join.conf)
kubeadm join --config "$CONFIG_FILE" --skip-phases preflight
rm /run/kprov-join.conf
