if [ -s "$MARKER_FILE" ] && read -r recorded_value <"$MARKER_FILE" && [ "$recorded_value" = "$MARKER_VALUE" ]; then
    exit
fi
