if [ -n "$CONFLICTING_UNIT" ]; then
    systemctl --quiet --no-reload disable --now "$CONFLICTING_UNIT" 2>/dev/null || true
fi
systemctl --quiet enable "$UNIT"
systemctl reload-or-restart "$UNIT"
