hosts=$(grep -sv ' # kprov$' /etc/hosts; cat "$HOSTS_FILE")
printf '%s\n' "$hosts" >/etc/hosts
