package=$(cat "$1/../files/package") &&
    dpkg-deb --field "$1/var/cache/apt/archives/$package"_*.deb Version >"$1/version"
