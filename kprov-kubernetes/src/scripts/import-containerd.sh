export CONTAINERD_NAMESPACE=k8s.io
# containerd 2 prints the names only with --local, which 1.6 does not have.
case $(ctr images import --help) in
*--local*) imported=$(ctr images import --local -) ;;
*) imported=$(ctr images import -) ;;
esac
names=$(echo "$imported" | sed -n 's/^unpacking \([^ ]*\) .*/\1/p')
# The label keeps the kubelet from garbage-collecting images that no registry has.
for name in ${names:?the archive has no image with a tag}; do
    ctr images label "$name" io.cri-containerd.pinned=pinned >/dev/null
done
