[ -d "$MARKERS_DIRECTORY" ] || {
    # shellcheck disable=SC2174
    mkdir -p -m 700 "$MARKERS_DIRECTORY"
}
printf '%s\n' "$MARKER_VALUE" >"$STAGED_MARKER_FILE"
sync -f "$MARKERS_DIRECTORY"
mv "$STAGED_MARKER_FILE" "$MARKER_FILE"
sync "$MARKERS_DIRECTORY"
