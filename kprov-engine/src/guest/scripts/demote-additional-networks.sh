# cloud-init's renderer for NetworkManager ignores the settings that keep these networks from providing the default
# route and name servers.
if command -v nmcli >/dev/null && nmcli general status >/dev/null 2>&1; then
    # shellcheck disable=SC2046 # The second word is the interface's name.
    set -- $(ip -o -4 address show to "$ADDRESS")
    nmcli --get-values UUID,DEVICE,NAME connection show --active | while IFS=: read -r uuid device name; do
        if [ "$device" != "$2" ] && [ "${name#cloud-init }" != "$name" ]; then
            nmcli connection modify "$uuid" ipv4.never-default yes ipv4.ignore-auto-dns yes ipv4.may-fail yes
            nmcli device reapply "$device" >/dev/null
        fi
    done
fi
