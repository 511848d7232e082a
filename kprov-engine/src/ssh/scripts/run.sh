if [ "$IS_MUTATING" = true ]; then
    # Output goes to a file, since a write to a lost connection would kill the script.
    log=$(mktemp) || exit
    flock -o "$LOCK_FILE" sh -euc "$SCRIPT_TEXT" >"$log" 2>&1
    code=$?
    cat "$log"
    rm "$log"
else
    sh -euc "$SCRIPT_TEXT"
    code=$?
fi
# ssh reports its own failures as 255.
exit $((code == 255 ? 254 : code))
