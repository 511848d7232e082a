# Standard input is shell code that exports any proxy. Each list of packages is a sequence of quoted words.
eval "$(cat)"
if command -v apt-get >/dev/null; then
    eval "set -- $DEB_PACKAGES"
    [ "$(dpkg-query -Wf '${Status}\n' -- "$@" 2>/dev/null | grep -c 'ok installed')" -lt $# ] || exit 0
    export DEBIAN_FRONTEND=noninteractive
    apt-get -q -o Acquire::Retries=3 update
    apt-get -qy -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300 --no-install-recommends install -- "$@"
    apt-get clean
else
    eval "set -- $RPM_PACKAGES"
    if rpm -q --quiet --whatprovides "$@"; then exit 0; fi
    dnf -qy --setopt=install_weak_deps=False install "$@"
    # Enterprise Linux 10 has br_netfilter and xt_* in this package, of which dnf may have chosen a newer kernel's.
    if ! modinfo br_netfilter >/dev/null 2>&1; then
        dnf -qy install "kernel-modules-extra-$(uname -r)" || dnf -qy install kernel-modules-extra
    fi
    dnf clean all
fi
