tar -xf - -C /
rm -f "$STARTED_MARKER" "$READY_MARKER"
systemctl --quiet enable "$UNIT"
