systemctl --quiet --no-reload enable kprov-overlay
"$OVERLAY_PROGRAM"
