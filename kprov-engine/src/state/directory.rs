//! A cluster's directory, its files and the lock on it.

use std::path::{Path, PathBuf};

use kprov_core::lock::DirectoryLock;
use kprov_core::{Context, Error, Result, fs};
use kprov_model::storage::BACKUPS_DIRECTORY;

use super::cluster_state::State;

pub const KUBECONFIG_FILE: &str = "kubeconfig";
const STATE_FILE: &str = "state.json";
const SNAPSHOTS_DIRECTORY: &str = "snapshots";
/// The entries that have their own lines in a list of data loss, or that are useless without the machines.
const INTERNAL_ENTRIES: [&str; 7] = [
    STATE_FILE,
    SNAPSHOTS_DIRECTORY,
    BACKUPS_DIRECTORY,
    KUBECONFIG_FILE,
    "merged.json",
    "registry",
    "ssh",
];

/// The directory of one cluster. Without the lock, it never saves the state.
#[derive(Debug)]
pub struct ClusterDirectory {
    path: PathBuf,
    lock: Option<DirectoryLock>,
}

impl ClusterDirectory {
    /// Returns the names of the clusters that have state.
    pub fn list_names(home: &Path) -> Result<Vec<String>> {
        let directories = fs::entries(&home.join("clusters"))?
            .into_iter()
            .filter(|path| path.join(STATE_FILE).exists());
        Ok(directories
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect())
    }

    /// Returns the state of each cluster, or the error from reading it.
    pub fn load_all_states(home: &Path) -> Result<Vec<Result<State>>> {
        let names = Self::list_names(home)?;
        Ok(names
            .iter()
            .filter_map(|name| Self::open_unlocked(home, name).load_state().transpose())
            .collect())
    }

    pub fn open_unlocked(home: &Path, name: &str) -> Self {
        Self {
            path: home.join("clusters").join(name),
            lock: None,
        }
    }

    pub fn open_locked(home: &Path, name: &str) -> Result<Self> {
        Self::lock_path(Self::open_unlocked(home, name).path.clone(), name)
    }

    /// Creates and locks `path`. `description` names its content in the error for a held lock.
    pub fn lock_path(path: PathBuf, description: &str) -> Result<Self> {
        fs::private_dir(&path)?;
        let Some(lock) = DirectoryLock::try_acquire(&path)? else {
            return Err(
                Error::conflict(format!("another kprov process has locked {description}")).fix("wait for it to exit"),
            );
        };
        Ok(Self { path, lock: Some(lock) })
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    pub fn load_state(&self) -> Result<Option<State>> {
        let fix = "restore the file from a backup; without one, `kprov down` shows how to remove the machines";
        State::load(&self.path.join(STATE_FILE), fix)
    }

    pub fn save_state(&self, state: &State) -> Result<()> {
        if self.lock.is_some() {
            self.write_if_changed(
                STATE_FILE,
                &serde_json::to_string_pretty(state).context("encoding the state")?,
            )?;
        }
        Ok(())
    }

    /// Writes the private file `name`, unless it already has `content`. Returns its path.
    pub fn write_if_changed(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        if !std::fs::read(&path).is_ok_and(|current| current == content.as_bytes()) {
            fs::write_private(&path, content)?;
        }
        Ok(path)
    }

    pub fn get_snapshot_path(&self, name: &str) -> Result<PathBuf> {
        kprov_config::validate_name(name)?;
        Ok(self.path.join(SNAPSHOTS_DIRECTORY).join(format!("{name}.json")))
    }

    pub fn load_snapshot(&self, name: &str) -> Result<State> {
        let fix = format!("restore the file from a backup, or run `kprov snapshot delete {name}`");
        let snapshot = State::load(&self.get_snapshot_path(name)?, &fix)?;
        snapshot.ok_or_else(|| {
            Error::bad_input(format!("there is no snapshot named {name}")).fix("see `kprov snapshot list`")
        })
    }

    pub fn list_snapshot_names(&self) -> Result<Vec<String>> {
        let paths = fs::entries(&self.path.join(SNAPSHOTS_DIRECTORY))?;
        Ok(paths
            .iter()
            .filter_map(|path| Some(path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned()))
            .collect())
    }

    /// Returns a line for each thing that [`Self::delete_all`] deletes and that kprov cannot write again.
    pub fn describe_data_loss(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for name in self.list_snapshot_names()? {
            lines.push(format!("the snapshot {name}"));
        }
        for path in fs::entries(&self.path.join(BACKUPS_DIRECTORY))? {
            lines.push(format!("the etcd backup {}", path.display()));
        }
        for path in fs::entries(&self.path)? {
            if !is_temporary(&path) && !INTERNAL_ENTRIES.iter().any(|name| path.ends_with(name)) {
                lines.push(format!(
                    "the {} {}",
                    if path.is_dir() { "directory" } else { "file" },
                    path.display()
                ));
            }
        }
        Ok(lines)
    }

    /// Removes the files of atomic writes that were killed.
    pub fn remove_temporary_files(&self) -> Result<()> {
        for path in fs::entries(&self.path)?.iter().filter(|path| is_temporary(path)) {
            fs::remove(path)?;
        }
        Ok(())
    }

    /// Deletes the directory. The state goes last, so that `down` still finds the cluster after an interruption.
    pub fn delete_all(&self) -> Result<()> {
        for path in fs::entries(&self.path)?
            .iter()
            .filter(|path| !path.ends_with(STATE_FILE))
        {
            fs::remove(path)?;
        }
        fs::remove(&self.path)
    }
}

fn is_temporary(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
}

impl Drop for ClusterDirectory {
    fn drop(&mut self) {
        if self.lock.is_some() {
            // This succeeds only if the directory is empty, as it is after refused input.
            std::fs::remove_dir(&self.path).ok();
        }
    }
}
