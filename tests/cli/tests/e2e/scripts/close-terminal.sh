# Starts two daemons in a unit that then stops, and prints those that remain and whether the user lingers.
set -e
cat >terminal.sh <<'END'
setsid sleep 1000 &
setsid sleep 1001 &
sh -eu leave-login.sh $! daemon
END
systemd-run --user --quiet --wait --same-dir sh -e terminal.sh
pgrep --list-full --full '^sleep 100[01]$' | cut -d' ' -f2-
loginctl show-user --property=Linger --value "$(id -u)"
