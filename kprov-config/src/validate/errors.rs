//! Prevents follow-on errors.

use kprov_core::Error;

/// Returns whether the setting at `keys`, or a part of it, has an error. An invalid setting is treated as absent, which
/// must not cause another error.
pub fn has_error_at(errors: &[Error], keys: &[impl AsRef<str>]) -> bool {
    errors.iter().any(|error| {
        let prefix = error.key.iter().take(keys.len());
        prefix.eq(keys.iter().map(AsRef::as_ref))
    })
}
