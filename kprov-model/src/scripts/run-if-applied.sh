if [ -e "$DIGEST_FILE" ]; then
    (eval "$COMMAND")
    rm "$DIGEST_FILE"
fi
