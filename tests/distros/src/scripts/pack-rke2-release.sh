# Packs root/ as an RKE2 release, with an empty file for each missing image archive.
tar -c -C root . | gzip -1 >rke2.linux-amd64.tar.gz
for image_set in core canal traefik; do
    touch "rke2-images-$image_set.linux-amd64.tar.zst"
done
sha256sum rke2* >sha256sum-amd64.txt
