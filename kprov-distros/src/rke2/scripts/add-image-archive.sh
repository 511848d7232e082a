# RKE2 imports and pins the archives in this directory as it starts.
directory=/var/lib/rancher/rke2/agent/images
mkdir -p "$directory"
# RKE2 also watches the directory, and must not read an incomplete archive.
cat >"$directory/../incoming"
mv "$directory/../incoming" "$directory/$FILE_NAME"
