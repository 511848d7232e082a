# Turns a fresh Debian tree into the built-in base. It runs inside the tree, with its fellow files in /build.
set -eu
umask 022
units=/etc/systemd/system

# Writes its input to the file $1.
put() {
    install -D -m 644 /dev/null "$1"
    cat >"$1"
}

# Hides the named files of /usr/lib behind links in the directory $1.
mask() {
    dir=$1
    shift
    mkdir -p "$dir"
    for name; do ln -sf /dev/null "$dir/$name"; done
}

prepare_kernel() {
    version=$(ls /usr/lib/modules)
    # Unpacking a module takes longer than loading it.
    find "/usr/lib/modules/$version" -name '*.ko.xz' -print0 | xargs -0 -P "$(nproc)" -n 100 xz --decompress
    depmod "$version"
    install -D -t /usr/lib/kprov /build/init /build/grow-root
    install -D -m 644 /build/grub.cfg /boot/grub/grub.cfg
    # tiny-initramfs is there only because the kernel's package insists on some such tool.
    rm /etc/kernel/postinst.d/tiny-initramfs
    install /build/kernel-hook /etc/kernel/postinst.d/kprov-initramfs
    /etc/kernel/postinst.d/kprov-initramfs "$version"
    echo 'PARTLABEL=kprov-root / ext4 noatime 0 0' >/etc/fstab
    put /var/lib/kprov/disk-sectors </dev/null
}

trim_systemd() {
    rm -r $units/timers.target.wants $units/getty.target.wants
    systemctl --quiet disable e2scrub_reap grub-common systemd-pstore systemd-timesyncd remote-fs.target
    # D-Bus still starts logind for whoever asks for it.
    mask $units/multi-user.target.wants systemd-logind.service
    mask $units \
        dev-hugepages.mount dev-mqueue.mount getty-static.service ldconfig.service modprobe@.service \
        proc-sys-fs-binfmt_misc.automount run-lock.mount sshd-keygen.service sys-fs-fuse-connections.mount \
        sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-ask-password-console.path \
        systemd-ask-password-wall.path systemd-binfmt.service systemd-firstboot.service systemd-hwdb-update.service \
        systemd-journal-catalog-update.service systemd-journal-flush.service systemd-machine-id-commit.service \
        systemd-network-generator.service systemd-networkd-persistent-storage.service systemd-random-seed.service \
        systemd-remount-fs.service systemd-sysusers.service systemd-tmpfiles-setup-dev-early.service \
        systemd-tmpfiles-setup-dev.service systemd-udev-load-credentials.service systemd-update-done.service \
        systemd-user-sessions.service tmp.mount
    mask /etc/systemd/system-generators \
        systemd-debug-generator systemd-getty-generator systemd-gpt-auto-generator systemd-hibernate-resume-generator \
        systemd-rc-local-generator systemd-run-generator systemd-ssh-generator systemd-system-update-generator \
        systemd-sysv-generator systemd-tpm2-generator
    mask /etc/tmpfiles.d 20-systemd-ssh-generator.conf 20-systemd-stub.conf credstore.conf home.conf \
        journal-nocow.conf provision.conf systemd-nologin.conf systemd-pstore.conf x11.conf
    # One run of systemd-tmpfiles does the work of three.
    put $units/systemd-tmpfiles-setup.service.d/kprov.conf <<END
[Unit]
After=kmod-static-nodes.service
[Service]
ExecStart=
ExecStart=systemd-tmpfiles --create --remove --boot
END
}

trim_udev() {
    for rule in /usr/lib/udev/rules.d/*; do
        case ${rule##*/} in
        50-udev-default.* | *-dm.* | 95-dm-notify.* | 60-block.* | 60-cdrom_id.* | 60-persistent-storage.*) ;;
        *-vm-tools.* | *-vmware-* | 80-drivers.* | 80-net-setup-link.* | 99-systemd.*) ;;
        *) mask /etc/udev/rules.d "${rule##*/}" ;;
        esac
    done
}

add_services() {
    put $units/kprov-grow-root.service <<END
[Unit]
Description=Grow the root file system
DefaultDependencies=no
Before=basic.target cloud-init-network.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/lib/kprov/grow-root
[Install]
WantedBy=basic.target
END
    put $units/kprov-power-button.service <<END
[Unit]
Description=Shut down when the power button is pressed
[Service]
ExecStart=/bin/sh -c 'modprobe -a button evdev && exec busybox acpid -d'
[Install]
WantedBy=multi-user.target
END
    printf '#!/bin/sh\nexec systemctl start --no-block --job-mode=replace-irreversibly poweroff.target\n' |
        put /etc/acpi/PWRF/00000080
    chmod +x /etc/acpi/PWRF/00000080
    put $units/kprov-late.target <<END
[Unit]
Description=Services that a boot need not wait for
Wants=console-getty.service getty@tty1.service systemd-timesyncd.service
END
    put $units/kprov-late.timer <<END
[Timer]
OnActiveSec=30
AccuracySec=1
Unit=kprov-late.target
[Install]
WantedBy=timers.target
END
    systemctl --quiet enable kprov-grow-root kprov-power-button kprov-late.timer
}

configure_network() {
    systemctl --quiet enable systemd-networkd
    systemctl --quiet disable systemd-networkd-wait-online
    put /etc/systemd/resolved.conf.d/kprov.conf <<END
[Resolve]
LLMNR=no
MulticastDNS=no
END
    # The routes and rules of a pod network are not networkd's to remove.
    put /etc/systemd/networkd.conf.d/kprov.conf <<END
[Network]
ManageForeignRoutes=no
ManageForeignRoutingPolicyRules=no
END
    # A MAC that udev changes after a CNI plug-in has read it breaks the pod.
    put /etc/systemd/network/99-default.link <<END
[Match]
OriginalName=*
[Link]
MACAddressPolicy=none
END
    printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >/etc/hosts
}

configure_ssh() {
    rm /etc/ssh/ssh_host_*
    install -d -m 700 /root/.ssh
    put /etc/ssh/sshd_config.d/10-kprov.conf <<END
HostKey /etc/ssh/ssh_host_ed25519_key
PermitRootLogin prohibit-password
PasswordAuthentication no
KexAlgorithms -sntrup*
MaxSessions 64
# Behind a NAT every client has one address, and a look at the port would lock them all out.
PerSourcePenalties no
END
    # Without PAM, sshd would refuse the key of a user who has no password.
    put /etc/pam.d/sshd <<END
auth required pam_unix.so
account required pam_unix.so
session required pam_env.so
END
    put $units/ssh.service.d/kprov.conf <<END
[Service]
ExecStartPre=
END
}

configure_cloud_init() {
    put /etc/cloud/cloud.cfg.d/90-kprov.cfg <<END
datasource_list: [NoCloud, VMware, None]
ssh_genkeytypes: [ed25519]
apt: {preserve_sources_list: true}
locale: false
growpart: {mode: "off"}
resize_rootfs: false
END
}

# The initramfs copies each of these trees to /run when its condition holds.
add_conditional_settings() {
    mask /usr/lib/kprov/run-seeded/systemd/system-generators cloud-init-generator netplan systemd-fstab-generator
    emulated=/usr/lib/kprov/run-emulated/systemd/system
    # Of a machine's hundreds of devices, these need a driver or a name.
    put $emulated/systemd-udev-trigger.service.d/kprov.conf <<END
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add -s virtio -s net -s block -s scsi
ExecStart=udevadm trigger --action=add -s pci --attr-match=class=0x020000
END
    put $emulated/systemd-.service.d/kprov-emulated.conf <<END
[Service]
ImportCredential=
LockPersonality=no
MemoryDenyWriteExecute=no
PrivateDevices=no
PrivateMounts=no
PrivateTmp=no
ProtectClock=no
ProtectControlGroups=no
ProtectHome=no
ProtectHostname=no
ProtectKernelLogs=no
ProtectKernelModules=no
ProtectKernelTunables=no
ProtectProc=default
ProtectSystem=no
RestrictAddressFamilies=
RestrictNamespaces=no
RestrictRealtime=no
RestrictSUIDSGID=no
SystemCallArchitectures=
SystemCallFilter=
IPAddressDeny=
WatchdogSec=0
END
}

prepare_kernel
trim_systemd
trim_udev
add_services
configure_network
configure_ssh
configure_cloud_init
add_conditional_settings
