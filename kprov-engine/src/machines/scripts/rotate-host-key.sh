while [ -e /run/cloud-init/status.json ] && [ ! -e /run/cloud-init/result.json ]; do sleep 0.5; done
(umask 077; cat >"$HOST_KEY.new")
public=$(ssh-keygen -yf "$HOST_KEY.new")
echo "$public" >"$HOST_KEY.pub"
mv "$HOST_KEY.new" "$HOST_KEY"
# Behind a NAT all clients share one address, which probes of the port would lock out. An old sshd refuses the option.
if ! grep -qs ^PerSourcePenalties /etc/ssh/sshd_config.d/*.conf && /usr/sbin/sshd -to PerSourcePenalties=no 2>/dev/null; then
    mkdir -p /etc/ssh/sshd_config.d
    echo 'PerSourcePenalties no' >/etc/ssh/sshd_config.d/01-kprov-penalties.conf
fi
sync -f "$HOST_KEY"
systemctl try-reload-or-restart ssh.service 2>/dev/null || systemctl try-reload-or-restart sshd.service
