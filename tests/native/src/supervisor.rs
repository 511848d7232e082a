//! Creates a test host's directory and cgroup, and deletes them when the test ends, even by SIGKILL.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use kprov_core::id::ClusterId;
use kprov_core::{Context, Result, fs};

use crate::cgroup::{Cgroup, HOST_PREFIX};
use crate::host::Host;
use crate::system::{create_directory, create_symlink, lock_directory, read_json, retry_until_ok, write_json};

/// On a busy host, the machines get the CPU share of four VMs with two vCPUs each.
const CPU_WEIGHT_THREADS: u32 = 8;

/// Prints the directory of a new host under `root`, and deletes the host and `scratch_directory` when standard input
/// is closed.
pub fn supervise_host(root: &Path, scratch_directory: &Path) -> Result<()> {
    // A signal to the test's process group must not prevent the cleanup.
    rustix::process::setsid().context("creating a session")?;
    let hosts_directory = root.join("hosts");
    let name = format!("{HOST_PREFIX}{}", ClusterId::random().short());
    let host = Host {
        directory: hosts_directory.join(&name),
    };
    create_directory(&hosts_directory)?;

    let hosts_lock = lock_directory(&hosts_directory)?;
    delete_orphaned_hosts(&hosts_directory)?;
    create_directory(host.clusters_directory())?;
    let _host_lock = lock_directory(&host.directory)?;
    let creation = create_host(&host, &name, scratch_directory);
    drop(hosts_lock);

    let result = creation.and_then(|()| {
        writeln!(std::io::stdout(), "{}", host.directory.display()).context("writing to standard output")?;
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).context("reading standard input")?;
        Ok(())
    });
    let _hosts_lock = lock_directory(&hosts_directory)?;
    result.and(delete_host(&host))
}

fn create_host(host: &Host, name: &str, scratch_directory: &Path) -> Result<()> {
    create_symlink(scratch_directory, host.scratch_link())?;
    create_symlink(
        std::env::current_exe().context("resolving the program's path")?,
        host.launcher_link(),
    )?;
    create_directory(host.images_directory())?;
    let cgroup = Cgroup::of_caller()?.child(name);
    write_json(&host.cgroup_file(), &cgroup)?;
    cgroup.create()?;
    cgroup.set_cpu_weight(CPU_WEIGHT_THREADS)
}

/// A host is orphaned if its supervisor was killed too, which releases the lock on its directory.
fn delete_orphaned_hosts(hosts_directory: &Path) -> Result<()> {
    let is_orphaned = |directory: &Path| File::open(directory).is_ok_and(|file| file.try_lock().is_ok());
    for directory in fs::entries(hosts_directory)? {
        if is_orphaned(&directory) {
            delete_host(&Host { directory })?;
        }
    }
    Ok(())
}

fn delete_host(host: &Host) -> Result<()> {
    if let Some(cgroup) = read_json::<Cgroup>(&host.cgroup_file())? {
        cgroup.delete()?;
        cgroup.parent().revoke_controllers()?;
    }
    // The processes of a killed test may still be writing.
    if let Ok(scratch_directory) = host.scratch_link().read_link() {
        retry_until_ok(|| fs::remove(&scratch_directory))?;
    }
    retry_until_ok(|| fs::remove(&host.directory))
}
