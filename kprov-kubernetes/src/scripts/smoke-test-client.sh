until [ "$(wget -qO- -T 2 "$URL" | wc -c)" -eq "$BYTE_COUNT" ]; do sleep "$RETRY_SECONDS"; done
