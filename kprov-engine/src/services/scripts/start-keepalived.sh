# shellcheck disable=SC2046 # The second word is the interface's name.
set -- $(ip -o -4 address show to "$ADDRESS")
echo "interface ${2:?no interface has the address $ADDRESS}" >"$INTERFACE_FILE"
systemctl --quiet --no-reload enable keepalived
systemctl reload-or-restart keepalived
