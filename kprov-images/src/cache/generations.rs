//! The generations of the entries whose content changes with time, such as an OS with its security updates.
//!
//! A refresh gives such an entry a new id, since machines and hypervisors still use the old image under the old one.
//! The file `generations/<first id>` has the current generation. Without it, the first id is the current one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use kprov_core::id::ImageId;
use kprov_core::{Result, fs};
use parking_lot::Mutex;

/// Generations by first id.
pub type GenerationMap = BTreeMap<ImageId, u64>;

#[derive(Clone, Debug)]
pub struct Generations {
    directory: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// The generation of every id during a refresh.
    pending: Option<u64>,
    resolved: GenerationMap,
}

impl Generations {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            state: Arc::default(),
        }
    }

    /// Returns the id of the current generation of `first_id`.
    pub fn resolve_id(&self, first_id: ImageId) -> ImageId {
        let mut state = self.state.lock();
        let read_stored = || {
            std::fs::read_to_string(self.directory.join(first_id.to_string()))
                .ok()?
                .parse()
                .ok()
        };
        let Some(generation) = state.pending.or_else(read_stored) else {
            return first_id;
        };
        state.resolved.insert(first_id, generation);
        ImageId::of(&(first_id, generation))
    }

    /// Makes every id resolve to a new generation. It is the time, so that hosts that share a hypervisor do not collide.
    pub fn begin_refresh(&self) {
        let microseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        self.state.lock().pending = Some(u64::try_from(microseconds).unwrap_or(u64::MAX));
    }

    pub fn is_refreshing(&self) -> bool {
        self.state.lock().pending.is_some()
    }

    /// Returns the generations that [`Self::resolve_id`] has used.
    pub fn list_resolved(&self) -> GenerationMap {
        self.state.lock().resolved.clone()
    }

    /// Makes `generations` current for every later command.
    pub fn save(&self, generations: &GenerationMap) -> Result<()> {
        for (first_id, generation) in generations {
            fs::private_dir(&self.directory)?;
            fs::write_private(&self.directory.join(first_id.to_string()), generation.to_string())?;
        }
        Ok(())
    }
}
