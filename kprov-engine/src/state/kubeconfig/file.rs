//! Edits a kubeconfig file of the user's as client-go does: in place, and under its lock file.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Context, Error, ErrorKind, Result, fs};
use serde_json::{Map, Value, json};
use tempfile::TempPath;

/// The keys whose values are lists of named entries.
pub const ENTRY_LISTS: [&str; 3] = ["clusters", "users", "contexts"];
/// The key that selects the default context.
pub const CURRENT_CONTEXT: &str = "current-context";
const OTHER_KEYS: [&str; 5] = ["apiVersion", "kind", "preferences", "extensions", CURRENT_CONTEXT];
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

/// Parses a kubeconfig. The parser's own error is dropped, since it would quote private keys.
pub fn parse_kubeconfig(content: &[u8]) -> Result<Value> {
    let text = str::from_utf8(content)
        .map_err(|_| Error::bad_input("the file is not UTF-8 text").fix("save it with the UTF-8 encoding"))?;
    match serde_saphyr::from_str(text) {
        Ok(Value::Null) => Ok(json!({ "apiVersion": "v1", "kind": "Config" })),
        Ok(Value::Object(config)) if is_kubeconfig(&config) => Ok(Value::Object(config)),
        _ => Err(Error::bad_input("the file is not a kubeconfig")
            .fix("set KUBECONFIG to another file, or run `kubectl config view` to locate the error")),
    }
}

/// client-go accepts a kubeconfig without `kind`, so such a file is recognised by its keys.
fn is_kubeconfig(config: &Map<String, Value>) -> bool {
    let get_field = |key: &str| config.get(key).filter(|value| !value.is_null());
    let has_kind = match get_field("kind") {
        Some(kind) => kind == "Config",
        None => config
            .keys()
            .all(|key| ENTRY_LISTS.contains(&key.as_str()) || OTHER_KEYS.contains(&key.as_str())),
    };
    let is_entry_list = |list: &Value| {
        list.as_array()
            .is_some_and(|entries| entries.iter().all(Value::is_object))
    };
    has_kind
        && get_field("apiVersion").is_none_or(|version| version == "v1")
        && ENTRY_LISTS.iter().all(|list| get_field(list).is_none_or(is_entry_list))
}

/// Applies `change` to the kubeconfig at `path`, which is created if it is absent.
pub async fn edit_kubeconfig(path: &Path, change: impl FnOnce(&mut Value) -> Result<()>) -> Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::bad_input(format!("{} is not a regular file", path.display()))
            .fix("set KUBECONFIG to a kubeconfig file"));
    }
    let _lock = acquire_lock(path).await?;
    let content = fs::if_present(std::fs::read(path)).context(path.display())?;
    let original = parse_kubeconfig(&content.unwrap_or_default()).context(path.display())?;
    let mut config = original.clone();
    change(&mut config)?;
    if config == original {
        return Ok(());
    }
    let text = serde_saphyr::to_string(&config).context("writing YAML")?;
    overwrite_file(path, text.as_bytes()).context(format_args!("writing {}", path.display()))
}

/// Creates `<path>.lock` exclusively, waiting while it exists. Dropping the result removes it.
async fn acquire_lock(path: &Path) -> Result<TempPath> {
    let lock = &path.with_added_extension("lock");
    let try_acquire = || async move {
        match File::create_new(lock).and_then(|_| TempPath::try_from_path(lock)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(PollStatus::Pending("the file exists".to_owned()))
            }
            result => result
                .map(PollStatus::Ready)
                .context(format_args!("creating {}", lock.display())),
        }
    };
    let result = wait_until(
        &format!("the lock {}", lock.display()),
        LOCK_TIMEOUT,
        LOCK_INTERVAL,
        try_acquire,
    )
    .await;
    result.map_err(|error| match error.kind {
        ErrorKind::Timeout => error.fix(format!("if no kubectl is running, remove {}", lock.display())),
        _ => error,
    })
}

/// Keeps the inode, and so the owner, mode, links and bind mounts.
///
/// The file is valid YAML after each system call, because the old or new content is padded with line feeds. The old
/// content is padded first, so a full disk fails the write before anything is overwritten.
fn overwrite_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    let old_length = file.metadata()?.len();
    let mut padded = content.to_vec();
    padded.resize(content.len().max(old_length as usize), b'\n');
    file.write_all_at(&vec![b'\n'; padded.len() - old_length as usize], old_length)?;
    file.write_all_at(&padded, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}
