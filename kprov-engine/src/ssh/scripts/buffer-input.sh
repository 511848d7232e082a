buffer=$(mktemp -p "$BUFFER_DIRECTORY")
# shellcheck disable=SC2094
exec 3>"$buffer" 4<"$buffer"
rm "$buffer"
cat >&3
received=$(stat -Lc %s /proc/self/fd/4)
if [ "$received" != "$INPUT_SIZE" ]; then
    echo "received $received of $INPUT_SIZE bytes of input" >&2
    exit 1
fi
exec <&4 3>&- 4<&-
