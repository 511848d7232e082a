//! A cluster's state while a command runs.

use kprov_core::Result;
use parking_lot::Mutex;

use super::cluster_state::State;
use super::directory::ClusterDirectory;

/// Shares one [`State`] between concurrent steps. Its callbacks must not call the store again.
pub struct StateStore {
    directory: ClusterDirectory,
    state: Mutex<State>,
}

impl StateStore {
    pub fn new(directory: ClusterDirectory, state: State) -> Self {
        Self {
            directory,
            state: Mutex::new(state),
        }
    }

    pub fn get_directory(&self) -> &ClusterDirectory {
        &self.directory
    }

    pub fn read<T>(&self, query: impl FnOnce(&State) -> T) -> T {
        query(&self.state.lock())
    }

    /// Changes the state, which is on disk when this returns.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<()> {
        let mut state = self.state.lock();
        change(&mut state);
        self.directory.save_state(&state)
    }

    pub fn save(&self) -> Result<()> {
        self.update(|_| {})
    }
}
