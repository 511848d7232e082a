GOGC=off kubeadm init --config "$CONFIG_FILE" --skip-token-print --skip-phases "$SKIPPED_PHASES"
