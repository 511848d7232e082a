head -c "$BYTE_COUNT" /dev/zero >/dev/shm/data && exec httpd -f -p 8080 -h /dev/shm
