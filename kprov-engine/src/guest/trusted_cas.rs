//! Adds `trusted_cas` to the trust store of a guest's OS.

use kprov_core::guest::{GuestFile, archive};
use kprov_core::id::sha256;
use kprov_model::node_config::NodeConfig;
use kprov_model::script::{Script, render_script};

const DIRECTORY: &str = "/etc/kprov/trusted-cas";
/// In memory, so that a baked image does not keep the certificates.
const BAKE_DIRECTORY: &str = "/run/kprov/trusted-cas";

/// Renders the configuration that makes `certificates` the only CAs that kprov has added to the trust store.
pub fn render_trust_config(certificates: &[String]) -> NodeConfig {
    let files = render_files(certificates, DIRECTORY);
    NodeConfig::with_restart_on_change("trusted-cas", files, &render_update_script(DIRECTORY))
}

/// Builds a script with the effect of [`render_trust_config`], for a machine that is not configured yet.
pub fn build_bake_trust_script(certificates: &[String]) -> Script {
    let update = render_update_script(BAKE_DIRECTORY);
    Script::mutating(format!("rm -rf {BAKE_DIRECTORY}; tar -xf - -C /\n{update}"))
        .with_stdin(archive(&render_files(certificates, BAKE_DIRECTORY)))
}

/// `update-ca-certificates` needs one certificate in each file, and rehashes only when a name changes.
fn render_files(certificates: &[String], directory: &str) -> Vec<GuestFile> {
    certificates
        .iter()
        .map(|certificate| {
            GuestFile::new(
                format!("{directory}/kprov-{:.16}.crt", sha256(certificate)),
                certificate,
            )
        })
        .collect()
}

fn render_update_script(directory: &str) -> String {
    render_script(
        include_str!("scripts/update-trust-store.sh"),
        &[("SOURCE_DIRECTORY", directory)],
    )
}
