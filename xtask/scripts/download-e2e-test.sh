#!/bin/sh
# download-e2e-test.sh DIRECTORY VERSION: downloads upstream's e2e.test and ginkgo to DIRECTORY/VERSION.
set -eu
cd "$1"
version=$2
if [ -d "$version" ]; then
    exit 0
fi
url=https://dl.k8s.io/v$version/kubernetes-test-linux-amd64.tar.gz
curl -fL -o tests.tar.gz "$url"
echo "$(curl -fsSL "$url.sha256")  tests.tar.gz" | sha256sum --check
tar -xzf tests.tar.gz kubernetes/test/bin/e2e.test kubernetes/test/bin/ginkgo
rm tests.tar.gz
mv kubernetes/test/bin "$version"
