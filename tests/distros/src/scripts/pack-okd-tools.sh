# Packs the fake installer and an empty client as the OKD release VERSION.
printf '#!/bin/sh\nexec "%s" "$@"\n' "$FAKE_DISTRO" >openshift-install
chmod +x openshift-install
tar -czf "openshift-install-linux-$VERSION.tar.gz" openshift-install
ln oc kubectl
tar -czf "openshift-client-linux-$VERSION.tar.gz" kubectl oc
sha256sum -- *.tar.gz >sha256sum.txt
