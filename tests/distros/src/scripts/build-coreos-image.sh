# Adds root/ and the guest's programs to BASE_IMAGE, writes the result to OUTPUT_FILE, and prints its SHA-256.
qemu-img convert -O raw "$BASE_IMAGE" disk.raw
install -D "$FAKE_DISTRO" root/usr/local/bin/fake-distro
strip root/usr/local/bin/fake-distro
cp -L "$ETCD" "$API_SERVER" /usr/lib/dracut/modules.d/30ignition/ignition root/usr/local/bin
(cd root && find . -mindepth 1 -type d -printf 'mkdir /%P\n' -o -type f -printf 'write root/%P /%P\n') |
    debugfs -w "disk.raw?offset=$((10 << 20))" >/dev/null 2>&1
qemu-img convert -O qcow2 disk.raw disk.qcow2
rm disk.raw
# The gzip program has no compression level 0.
python3 -c '
import gzip, shutil, sys
with gzip.open(sys.argv[1], "wb", 0) as output:
    shutil.copyfileobj(sys.stdin.buffer, output)
' "$OUTPUT_FILE" <disk.qcow2
sha256sum <"$OUTPUT_FILE" | cut -c -64
