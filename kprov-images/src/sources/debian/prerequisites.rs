//! Checks that this host and user can run mmdebstrap.

use std::path::Path;

use kprov_core::provider::{Finding, Severity};
use kprov_core::{Error, Result, process};
use rustix::fs::StatVfsMountFlags;
use tokio::process::Command;

use super::mmdebstrap::{self, KEYRING};

/// A root file system and its disk image take 1.4 GiB.
const MIN_FREE_GIB: u64 = 2;
const SUBORDINATE_ID_COUNT: u64 = 65536;
const FIRST_SUBORDINATE_ID: u64 = 100_000;
const STOCK_IMAGE_HELP: &str = "set `os` to a stock image such as `ubuntu-24.04`, and `source: upstream`";

/// Converts the first problem among `findings` to an error.
pub fn require_no_problem(findings: Vec<Finding>) -> Result<()> {
    let Some(problem) = findings
        .into_iter()
        .find(|finding| finding.severity == Severity::Problem)
    else {
        return Ok(());
    };
    let error = Error::failed(problem.message);
    match problem.fix {
        Some(help) => Err(error.fix(help)),
        None => Err(error),
    }
}

pub async fn check_mmdebstrap() -> Vec<Finding> {
    let architecture = std::env::consts::ARCH;
    if architecture != "x86_64" {
        let message = format!("building images from Debian's packages needs an x86-64 host, not {architecture}");
        return vec![Finding::problem(message, STOCK_IMAGE_HELP)];
    }
    let mut findings = vec![Finding::program("mmdebstrap", "mmdebstrap", "mmdebstrap")];
    if !Path::new(KEYRING).exists() {
        let help = process::install_command("debian-archive-keyring", "debian-keyring");
        findings.push(Finding::problem(
            format!("Debian's archive keyring {KEYRING} is not installed"),
            help,
        ));
    }
    // Some distributions package neither mmdebstrap nor the keyring.
    for finding in &mut findings {
        if let Some(command) = &finding.fix {
            finding.fix = Some(format!("run `{command}`, or {STOCK_IMAGE_HELP}"));
        }
    }
    if !rustix::process::geteuid().is_root() {
        findings.push(Finding::program("newuidmap", "uidmap", "shadow-utils"));
        let user = process::run(Command::new("id").arg("-un")).await.unwrap_or_default();
        let subuid = std::fs::read_to_string("/etc/subuid").unwrap_or_default();
        let subgid = std::fs::read_to_string("/etc/subgid").unwrap_or_default();
        findings.push(check_subordinate_ids(user.trim(), &subuid, &subgid));
    }
    if findings.iter().all(|finding| finding.severity == Severity::Ok)
        && let Err(error) = process::run(Command::from(mmdebstrap::build_unshare_command()).arg("true")).await
    {
        let reason = error.output.as_ref().unwrap_or(&error.message);
        let help = "allow user namespaces (see `sysctl -a --pattern 'userns|user_namespaces'`)";
        findings.push(Finding::problem(
            format!("mmdebstrap cannot create its namespaces: {reason}"),
            format!("{help}, or {STOCK_IMAGE_HELP}"),
        ));
    }
    if let Some(problem) = check_temporary_directory(&mmdebstrap::get_temporary_directory()) {
        findings.push(problem);
    }
    findings
}

/// One line of `/etc/subuid` or `/etc/subgid`.
struct IdRange<'a> {
    user: &'a str,
    first_id: u64,
    id_count: u64,
}

fn parse_id_ranges(text: &str) -> impl Iterator<Item = IdRange<'_>> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some(IdRange {
            user: fields.next()?,
            first_id: fields.next()?.parse().ok()?,
            id_count: fields.next()?.parse().ok()?,
        })
    })
}

/// Checks the contents of `/etc/subuid` and `/etc/subgid`, in which mmdebstrap looks up `user` by name.
fn check_subordinate_ids(user: &str, subuid: &str, subgid: &str) -> Finding {
    let first_free_id = parse_id_ranges(subuid)
        .chain(parse_id_ranges(subgid))
        .map(|range| range.first_id.saturating_add(range.id_count))
        .fold(FIRST_SUBORDINATE_ID, u64::max);
    let last_id = first_free_id.saturating_add(SUBORDINATE_ID_COUNT - 1);
    let mut options: Vec<String> = Vec::new();
    for (option, text) in [("--add-subuids", subuid), ("--add-subgids", subgid)] {
        if !parse_id_ranges(text).any(|range| range.user == user) {
            options.push(format!("{option} {first_free_id}-{last_id}"));
        }
    }
    if options.is_empty() {
        return Finding::ok(format!("{user} has subordinate ids"));
    }
    let message = format!("{user} has no range in /etc/subuid or /etc/subgid");
    Finding::problem(message, format!("sudo usermod {} {user}", options.join(" ")))
}

fn check_temporary_directory(directory: &Path) -> Option<Finding> {
    let reason = match rustix::fs::statvfs(directory) {
        Err(error) => format!("cannot be used: {error}"),
        Ok(stats) if stats.f_flag.contains(StatVfsMountFlags::NOEXEC) => "is mounted noexec".to_owned(),
        Ok(stats) if stats.f_bavail.saturating_mul(stats.f_frsize) < MIN_FREE_GIB << 30 => {
            format!("has less than {MIN_FREE_GIB} GiB free")
        }
        Ok(_) => return None,
    };
    let message = format!("the image build directory {} {reason}", directory.display());
    Some(Finding::problem(
        message,
        "set TMPDIR to another directory that every user can traverse",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_for_missing_subordinate_ids_names_a_free_range() {
        let allocated = "annie:100000:65536\nbob:165536:65536\n";
        assert_eq!(
            check_subordinate_ids("bob", allocated, allocated).severity,
            Severity::Ok
        );
        assert_eq!(
            check_subordinate_ids("ann", allocated, "").fix.unwrap(),
            "sudo usermod --add-subuids 231072-296607 --add-subgids 231072-296607 ann"
        );
        assert_eq!(
            check_subordinate_ids("bob", allocated, "").fix.unwrap(),
            "sudo usermod --add-subgids 231072-296607 bob"
        );
    }
}
