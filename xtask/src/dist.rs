//! A tarball and a Debian package of one tree: the binary, the libvirt plug-in, man pages and completions.

use crate::packages;
use crate::process::{Result, build_cargo_command, build_script_command, get_target_directory, run_command};

/// Builds `kprov` and the libvirt plug-in in the release profile.
pub fn build_release(targets: &[&str]) -> Result {
    let mut cargo = build_cargo_command(&["build", "--locked", "--release"]);
    cargo.args(["-p", "kprov", "-p", "kprov-backend-libvirt"]).args(targets);
    run_command(cargo)
}

pub fn build_packages() -> Result {
    packages::install_packages(&[packages::BUILD_PACKAGES])?;
    build_release(&["--lib", "--bins", "--examples"])?;
    let mut script = build_script_command("package.sh");
    script.arg(env!("CARGO_PKG_VERSION")).arg(get_target_directory());
    script.arg(packages::RUNTIME_PACKAGES.replace(' ', ", "));
    run_command(script)?;
    eprintln!("The packages are in {}.", get_target_directory().join("dist").display());
    Ok(())
}
