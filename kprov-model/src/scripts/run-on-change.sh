applied=
[ ! -s "$DIGEST_FILE" ] || read -r applied <"$DIGEST_FILE"
if [ "$applied" != "$DIGEST" ]; then
    (eval "$COMMAND")
    echo "$DIGEST" >"$DIGEST_FILE"
fi
