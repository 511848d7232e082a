if command -v update-ca-certificates >/dev/null; then
    anchors=/usr/local/share/ca-certificates
    update='update-ca-certificates'
else
    anchors=/etc/pki/ca-trust/source/anchors
    update='update-ca-trust'
fi
mkdir -p "$anchors"
rm -f "$anchors"/kprov-*.crt /etc/ssl/certs/kprov-*.pem
find /etc/ssl/certs/ -xtype l -lname 'kprov-*' -delete
for file in "$SOURCE_DIRECTORY"/*.crt; do
    [ ! -e "$file" ] || install -m 644 "$file" "$anchors/"
done
"$update" >/dev/null
