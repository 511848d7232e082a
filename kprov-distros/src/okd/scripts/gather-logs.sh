export TAR_FILE=/var/tmp/kprov-logs.tar.gz
/usr/local/bin/installer-gather.sh --id kprov >/dev/null 2>&1 || true
base64 -w0 "$TAR_FILE"
