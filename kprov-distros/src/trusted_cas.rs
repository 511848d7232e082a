//! Restarts a container runtime when `trusted_cas` changes, since a Go program reads the trust store only once.

use kprov_core::guest::GuestFile;
use kprov_core::id::sha256;
use kprov_model::layout::Layout;

/// Renders a file under `directory` that changes with the CAs, for a distro to list among the files that trigger a restart.
pub fn render_digest_file(layout: &Layout, directory: &str) -> Option<GuestFile> {
    if layout.trusted_cas.is_empty() {
        return None;
    }
    let digest = sha256(layout.trusted_cas.concat());
    Some(GuestFile::new(format!("{directory}/trusted-cas.sha256"), digest))
}
