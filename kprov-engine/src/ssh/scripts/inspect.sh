flock -n "$LOCK_FILE" true || echo busy:
grep -sH '' /proc/sys/kernel/random/boot_id /sys/class/dmi/id/product_family "$MARKERS_DIRECTORY"/*
true
