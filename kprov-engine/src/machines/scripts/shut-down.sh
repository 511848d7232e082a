# The arguments are the units that restart containers.
systemctl stop "$@" 2>/dev/null || true
# Containers outlive their runtime, and systemd would wait 90 seconds for each that is slow to exit.
systemctl kill kubepods.slice 2>/dev/null || true
sync
(sleep 3; systemctl kill -s KILL kubepods.slice || true; systemctl poweroff) </dev/null >/dev/null 2>&1 &
