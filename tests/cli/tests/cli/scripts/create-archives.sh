# Creates a complete image archive, a truncated one, their gzipped forms, and an archive without a manifest.
echo '[]' >manifest.json
seq 9999 >layer
tar -cf complete.tar manifest.json layer
gzip -k complete.tar
head -c 4096 complete.tar >truncated.tar
head -c 4096 complete.tar.gz >truncated.tar.gz
tar -cf no-manifest.tar layer
