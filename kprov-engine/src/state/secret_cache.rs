//! The user's secrets that a command has read.

use kprov_core::Result;
use kprov_core::secret::Secret;
use tokio::sync::Mutex;

/// Reads each secret once, so that a command that prompts for one runs once.
#[derive(Default)]
pub struct SecretCache(Mutex<Vec<(Secret, String)>>);

impl SecretCache {
    pub async fn resolve(&self, secret: &Secret) -> Result<String> {
        let mut entries = self.0.lock().await;
        if let Some((_, text)) = entries.iter().find(|(cached, _)| cached == secret) {
            return Ok(text.clone());
        }
        let text = secret.reveal().await?;
        entries.push((secret.clone(), text.clone()));
        Ok(text)
    }
}
