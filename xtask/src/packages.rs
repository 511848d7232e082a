//! The host packages that the tasks need, by their names in Debian and Ubuntu.

use crate::process::{Result, build_command, build_root_command, is_root, read_stdout, run_command};

pub const RUNTIME_PACKAGES: &str = "debian-archive-keyring mmdebstrap openssh-client qemu-system-x86 qemu-utils uidmap";
pub const TEST_PACKAGES: &str = "\
    apache2-utils bind9-dnsutils busybox curl dnsmasq-base docker-registry e2fsprogs etcd-server fdisk gcc \
    genisoimage git haproxy ignition iproute2 iptables libvirt-clients libvirt-daemon-system libvirt-dev \
    mypy nftables openssh-server ovmf pkg-config procps python3-jsonschema python3-pyvmomi python3-yaml \
    shellcheck slapd";
pub const BUILD_PACKAGES: &str = "gcc libvirt-dev pkg-config";
pub const SCENARIO_PACKAGES: &str = "ansible-core dpkg-dev mtools";
pub const BENCHMARK_PACKAGES: &str = "\
    e2fsprogs python3-argcomplete python3-cryptography python3-jinja2 python3-libvirt python3-pip python3-prettytable \
    time vde-switch";

/// Installs the missing packages of `lists`, each of which is a space-separated list of names.
pub fn install_packages(lists: &[&str]) -> Result {
    let required: Vec<&str> = lists.iter().flat_map(|list| list.split_whitespace()).collect();
    let Ok(installed) = read_stdout(build_command(
        "dpkg-query",
        &["-Wf", "${db:Status-Status} ${Package} ${Version}\n"],
    )) else {
        eprintln!(
            "dpkg-query is unavailable. Install the equivalents of these packages: {}",
            required.join(" ")
        );
        return Ok(());
    };
    let find_version = |name: &str| {
        installed
            .lines()
            .find_map(|line| line.strip_prefix(&format!("installed {name} ")))
    };
    let mut missing: Vec<String> = required
        .into_iter()
        .filter(|name| find_version(name).is_none())
        .map(str::to_owned)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing missing packages: {}", missing.join(" "));
    if missing.iter().any(|name| name.starts_with("qemu-"))
        && find_version("qemu-utils").is_some_and(|version| version.contains("~bpo"))
    {
        let release = read_stdout(build_command(
            "sh",
            &["-c", ". /etc/os-release && printf %s \"$VERSION_CODENAME\""],
        ))?;
        eprintln!("QEMU's packages must come from one suite, so qemu-utils is downgraded from backports to {release}.");
        missing.retain(|name| !name.starts_with("qemu-"));
        missing.extend(["qemu-system-x86", "qemu-utils"].map(|name| format!("{name}/{release}")));
        missing.push("--allow-downgrades".to_owned());
    }
    run_command(build_root_command(&["apt-get", "-qq", "update"]))?;
    let mut apt = build_root_command(&[
        "env",
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-qqy",
        "--no-install-recommends",
        "install",
    ]);
    apt.args(missing);
    run_command(apt)
}

/// Grants the user subordinate UIDs and GIDs, which mmdebstrap needs to build the node image without root.
pub fn grant_subordinate_ids() -> Result {
    let user = read_stdout(build_command("id", &["-un"]))?.trim().to_owned();
    for (file, option) in [("/etc/subuid", "--add-subuids"), ("/etc/subgid", "--add-subgids")] {
        let ranges = std::fs::read_to_string(file).unwrap_or_default();
        if is_root() || ranges.lines().any(|line| line.starts_with(&format!("{user}:"))) {
            continue;
        }
        let parse_range_end = |line: &str| {
            line.split(':')
                .skip(1)
                .map(|number| number.parse::<u64>().ok())
                .sum::<Option<u64>>()
        };
        let first_id = ranges.lines().filter_map(parse_range_end).fold(100_000, u64::max);
        run_command(build_root_command(&[
            "usermod",
            option,
            &format!("{first_id}-{}", first_id + 65_535),
            &user,
        ]))?;
    }
    Ok(())
}
