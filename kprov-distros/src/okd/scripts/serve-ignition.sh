# Deletes every Ignition config from the file server, and then serves standard input as FILE_NAME, unless that is empty.
umask 077
mkdir -p "$FILES_DIRECTORY"
cd "$FILES_DIRECTORY" || exit
rm -f -- *.ign
[ -z "$FILE_NAME" ] || cat >"$FILE_NAME"
