#!/bin/sh -eu
for file in /etc/containerd/config.toml /etc/kprov/containerd*.toml; do
    [ ! -e "$file" ] || sed -i -e 's/^SystemdCgroup = true/SystemdCgroup = false/' -e '/^restrict_oom_score_adj/d' \
        -e 's/^sandbox_image/restrict_oom_score_adj = true\n&/' "$file"
done
