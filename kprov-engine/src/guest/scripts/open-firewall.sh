# Each function takes `add` or `remove`, and a line of the rules: `source CIDR` or `port RANGE/PROTOCOL`.
change_firewalld() {
    zone=
    [ "$2" = port ] || zone=--zone=trusted
    firewall-cmd --quiet ${zone:+"$zone"} "--$1-$2=$3"
    firewall-cmd --quiet --permanent ${zone:+"$zone"} "--$1-$2=$3"
}

change_ufw() {
    delete=
    [ "$1" = add ] || delete=delete
    if [ "$2" = port ]; then
        ufw ${delete:+"$delete"} allow "$(echo "$3" | tr - :)"
    else
        ufw ${delete:+"$delete"} allow from "$3"
        ufw route ${delete:+"$delete"} allow from "$3"
    fi >/dev/null
}

# The argument is one of the functions above.
apply_rules() {
    touch "$APPLIED_FILE"
    # A port stays open, since the image may have had it open before.
    grep -vxFf "$RULES_FILE" "$APPLIED_FILE" | while read -r kind value; do
        [ "$kind" = port ] || "$1" remove "$kind" "$value"
    done
    grep -vxFf "$APPLIED_FILE" "$RULES_FILE" | while read -r kind value; do
        "$1" add "$kind" "$value"
    done
    cp "$RULES_FILE" "$APPLIED_FILE"
}

if command -v firewall-cmd >/dev/null && firewall-cmd --quiet --state; then
    apply_rules change_firewalld
elif [ -e /etc/ufw/ufw.conf ] && grep -q '^ENABLED=yes' /etc/ufw/ufw.conf; then
    apply_rules change_ufw
fi
