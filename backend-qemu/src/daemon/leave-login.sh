# Moves the process $1 to a transient scope with the description $2.
user=$(id -u)
manager=--system
if [ "$user" != 0 ]; then
    manager=--user
    # Without lingering, systemd stops the user's manager at the last logout.
    if [ "$(loginctl show-user --property=Linger --value "$user")" != yes ]; then
        # The scope of an SSH or console login outlives its logout, and needs no change to the host.
        grep -q '/user@[0-9]*\.service/' "/proc/$1/cgroup" || exit 0
        loginctl --no-ask-password enable-linger "$user"
    fi
fi
busctl "$manager" --quiet --timeout=5 --allow-interactive-authorization=no call org.freedesktop.systemd1 \
    /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit 'ssa(sv)a(sa(sv))' \
    "kprov-$1.scope" fail 3 PIDs au 1 "$1" Description s "$2" CollectMode s inactive-or-failed 0
