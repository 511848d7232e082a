//! Checks the host's prerequisites for building what is not cached.

use std::path::Path;

use kprov_core::Error;
use kprov_core::provider::{Finding, Severity};
use kprov_model::layout::Os;
use kprov_model::recipe::Artifact;

use crate::builders::{base, builtin, oci};
use crate::cache::{Key, UNWRITABLE_HELP};
use crate::sources::context::SourceContext;
use crate::sources::debian::prerequisites;

pub async fn check_host(
    context: &SourceContext,
    os: &Os,
    deb_packages: &[String],
    artifacts: &[&Artifact],
) -> Vec<Finding> {
    let store = &context.store;
    let mut findings = Vec::new();
    let mut needs_mmdebstrap = artifacts
        .iter()
        .any(|artifact| matches!(artifact, Artifact::Images(images) if oci::needs_mmdebstrap(store, images)));
    if *os != Os::Distro {
        match base::resolve_id(context, os, deb_packages) {
            Err(error) => findings.push(convert_to_problem(&error)),
            Ok(id) if store.has_intact_entry(Key::base(id)) => {
                findings.push(Finding::ok(format!("the OS is in the cache, as base {}", id.short())));
            }
            Ok(_) if *os == Os::Builtin => {
                findings.push(builtin::check_qemu_img());
                needs_mmdebstrap = true;
            }
            Ok(_) => {
                if let Os::File(path) = os
                    && let Err(error) = base::validate_os_image(path, path.display())
                {
                    findings.push(convert_to_problem(&error));
                }
            }
        }
    }
    if needs_mmdebstrap {
        findings.extend(prerequisites::check_mmdebstrap().await);
    }
    if let Some(warning) = check_write_access(&store.directory) {
        findings.push(warning);
    }
    findings
}

fn convert_to_problem(error: &Error) -> Finding {
    Finding {
        severity: Severity::Problem,
        message: error.message.clone(),
        fix: error.fix.clone(),
    }
}

fn check_write_access(cache_directory: &Path) -> Option<Finding> {
    let existing_ancestor = cache_directory.ancestors().find(|path| path.exists())?;
    let error = rustix::fs::access(existing_ancestor, rustix::fs::Access::WRITE_OK).err()?;
    let message = format!("cannot write to the cache in {}: {error}", existing_ancestor.display());
    Some(Finding::warning(message, UNWRITABLE_HELP))
}
