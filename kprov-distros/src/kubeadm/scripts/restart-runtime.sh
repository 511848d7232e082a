# A node that is moving from packages to upstream has not pulled the new sandbox image yet, and may be unable to. Until
# then the packaged one has that name. On any other node the source is missing or the name exists.
if [ "$RUNTIME_UNIT" = containerd ] && [ "$PAUSE_IMAGE" != "$PACKAGED_PAUSE_IMAGE" ]; then
    ctr --namespace k8s.io images tag "$PACKAGED_PAUSE_IMAGE" "$PAUSE_IMAGE" >/dev/null 2>&1 || true
fi
systemctl restart "$RUNTIME_UNIT"
