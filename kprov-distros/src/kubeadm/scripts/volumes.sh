#!/bin/sh -eu
# Creates and deletes the volumes of the provisioner kprov/local. Each is a directory on one node, managed by a Job.
# The fields of a claim reach the manifests only through %q, and never reach a shell.
# The unit sets image, and `$` in single quotes belongs to Go templates.
# shellcheck disable=SC2016,SC2154
root=/var/lib/kprov-volumes

# Prints a Job named $1 that runs the command $3 on the node $2. All three are fragments of a Go template.
print_job() {
    cat <<END
{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "kube-system", "name": "$1"},
 "spec": {"ttlSecondsAfterFinished": 60, "template": {"spec": {
   "nodeName": {{printf "%q" $2}}, "restartPolicy": "OnFailure", "tolerations": [{"operator": "Exists"}],
   "hostNetwork": true, "automountServiceAccountToken": false,
   "volumes": [{"name": "root", "hostPath": {"path": "$root", "type": "DirectoryOrCreate"}}],
   "containers": [{"name": "main", "image": "$image", "command": [$3],
     "securityContext": {"seLinuxOptions": {"type": "spc_t"}},
     "volumeMounts": [{"name": "root", "mountPath": "$root"}]}]}}}}
END
}

# Prints the template $2 on one line for each object of the kind $1, now and whenever one changes.
watch_objects() {
    template=$(printf '%s' "$2" | tr -d '\n')
    kubectl get "$1" --all-namespaces --watch -o "go-template=$template" || true
}

# Terminates the whole service, including the watch, so that systemd restarts it.
terminate_service() { kill 0; }

provision() {
    watch_objects persistentvolumeclaims '
{{if and .metadata.annotations (not (or .spec.volumeName .spec.dataSourceRef .spec.selector .metadata.deletionTimestamp))}}
{{$node := index .metadata.annotations "volume.kubernetes.io/selected-node"}}
{{$provisioner := index .metadata.annotations "volume.kubernetes.io/storage-provisioner"}}
{{if and $node $provisioner (eq $provisioner "kprov/local") (eq .spec.volumeMode "Filesystem")}}
{{$name := print "pvc-" .metadata.uid}}
{"apiVersion": "v1", "kind": "List", "items": [
'"$(print_job 'make-{{$name}}' '$node' '"mkdir", "-p", "-m", "777", "'$root'/{{$name}}"')"',
{"apiVersion": "v1", "kind": "PersistentVolume",
 "metadata": {"name": "{{$name}}", "annotations": {"pv.kubernetes.io/provisioned-by": "kprov/local"}},
 "spec": {"storageClassName": {{printf "%q" .spec.storageClassName}},
  "persistentVolumeReclaimPolicy": "{{if eq .spec.storageClassName "local"}}Delete{{else}}Retain{{end}}",
  "capacity": {"storage": {{printf "%q" .spec.resources.requests.storage}}},
  "accessModes": [{{range $index, $mode := .spec.accessModes}}{{if $index}},{{end}}{{printf "%q" $mode}}{{end}}],
  "claimRef": {"namespace": "{{.metadata.namespace}}", "name": "{{.metadata.name}}", "uid": "{{.metadata.uid}}"},
  "local": {"path": "'$root'/{{$name}}"},
  "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [
    {"key": "kubernetes.io/hostname", "operator": "In", "values": [{{printf "%q" $node}}]}]}]}}}}]}{{"\n"}}
{{end}}
{{end}}' | while read -r objects; do
        create_objects "$objects"
    done
}

reclaim() {
    watch_objects persistentvolumes '
{{if and .metadata.annotations (not .metadata.deletionTimestamp) .status.phase (eq .status.phase "Released")}}
{{$provisioner := index .metadata.annotations "pv.kubernetes.io/provisioned-by"}}
{{if and $provisioner (eq $provisioner "kprov/local") (eq .spec.persistentVolumeReclaimPolicy "Delete")}}
{{$node := index (index (index .spec.nodeAffinity.required.nodeSelectorTerms 0).matchExpressions 0).values 0}}
{{.metadata.name}} '"$(print_job 'drop-{{.metadata.name}}' '$node' '"rm", "-rf", "'$root'/{{.metadata.name}}"')"'{{"\n"}}
{{end}}
{{end}}' | while read -r name job; do
        create_objects "$job"
        # In the background, so that a node that is down blocks no other node.
        (kubectl -n kube-system wait --for=condition=complete --timeout=1h "job/drop-$name" &&
            kubectl delete --ignore-not-found --wait=false persistentvolume "$name") &
    done
}

# A retry would not help an object that already exists or is invalid.
create_objects() {
    output=$(printf '%s\n' "$1" | kubectl create --validate=false -f - 2>&1) || case $output in
        *AlreadyExists* | *"is invalid"*) ;;
        *) echo "$output" && terminate_service ;;
    esac
}

"$1"
