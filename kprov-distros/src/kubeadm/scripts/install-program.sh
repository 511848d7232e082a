# Replaces a program, which may be running, with standard input.
cd /usr/bin || exit
cat >"$PROGRAM.new"
chmod 755 "$PROGRAM.new"
sync "$PROGRAM.new"
mv "$PROGRAM.new" "$PROGRAM"
