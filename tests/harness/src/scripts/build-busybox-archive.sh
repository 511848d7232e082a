#!/bin/sh
# Writes busybox.tar in the format of `docker save`, and leaves its unpacked content in `image`.
# BUSYBOX is the path of the program, and IMAGE_NAME is the image's tag.
set -eu
busybox=${BUSYBOX:?}
mkdir -p image/root/bin image/root/tmp
cd image
cp "$busybox" root/bin/busybox
for applet in $("$busybox" --list); do
    [ -e "root/bin/$applet" ] || ln -s busybox "root/bin/$applet"
done
ldd "$busybox" | grep -o '/[^ ]*' | xargs -r cp -L --parents -t root
tar -cf layer.tar -C root .
digest=$(sha256sum <layer.tar | cut -c -64)
cat >config.json <<END
{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$digest"]}}
END
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "${IMAGE_NAME:?}" >manifest.json
tar -cf ../busybox.tar manifest.json config.json layer.tar
