# Fakes of a system that has no apt-get, no installed package and no br_netfilter. dnf prints what it installs.
command() { false; }
rpm() { false; }
modinfo() { false; }
uname() { echo 6.12.0; }
dnf() {
    for argument; do
        case $argument in
        clean) return ;;
        -* | install) ;;
        *) echo "$argument" ;;
        esac
    done
}
