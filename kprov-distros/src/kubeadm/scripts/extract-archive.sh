# Each file is replaced atomically, so that a reboot during an upgrade leaves no truncated program.
staging=$DESTINATION/.kprov-staging
rm -rf "$staging"
mkdir -p "$staging"
cd "$staging" || exit
tar --no-same-owner -xzf -
sync -f .
find . ! -type d | sort | while read -r file; do
    mkdir -p "$DESTINATION/${file%/*}"
    mv -f "$file" "$DESTINATION/$file"
    # The staging directory has other SELinux labels than the destination.
    ! command -v restorecon >/dev/null || restorecon "$DESTINATION/$file"
done
rm -r "$staging"
