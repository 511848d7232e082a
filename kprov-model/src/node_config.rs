//! The files that the engine keeps up to date on a machine.

use kprov_core::guest::{GuestFile, archive};
use kprov_core::id::sha256;

use crate::script::render_script;

/// Files, and the shell script that puts them into effect. Both are applied again when either changes.
///
/// Collecting several configurations concatenates them.
#[derive(Clone, Debug, Default)]
pub struct NodeConfig {
    /// The engine deletes a file that a later configuration omits.
    pub files: Vec<GuestFile>,
    /// Runs after the files are written.
    pub script: String,
}

impl NodeConfig {
    /// Creates a configuration that needs no script.
    pub fn from_files(files: Vec<GuestFile>) -> Self {
        Self {
            files,
            script: String::new(),
        }
    }

    /// Creates a configuration whose `command` runs only when `files` have changed. `name` is unique on the machine.
    pub fn with_restart_on_change(name: &str, files: Vec<GuestFile>, command: &str) -> Self {
        let digest = if files.is_empty() {
            String::new()
        } else {
            sha256(archive(&files))
        };
        let digest_file = get_digest_path(name);
        let variables = [
            ("DIGEST_FILE", digest_file.as_str()),
            ("DIGEST", &digest),
            ("COMMAND", command),
        ];
        Self {
            files,
            script: render_script(include_str!("scripts/run-on-change.sh"), &variables),
        }
    }

    /// Renders a script that runs `command` if the configuration `name` has been applied, and then forgets that it was.
    pub fn render_teardown(name: &str, command: &str) -> String {
        let digest_file = get_digest_path(name);
        let variables = [("DIGEST_FILE", digest_file.as_str()), ("COMMAND", command)];
        render_script(include_str!("scripts/run-if-applied.sh"), &variables) + "\n"
    }
}

fn get_digest_path(name: &str) -> String {
    format!("/var/lib/kprov/{name}.applied")
}

impl FromIterator<Self> for NodeConfig {
    fn from_iter<I: IntoIterator<Item = Self>>(configs: I) -> Self {
        let mut files = Vec::new();
        let mut scripts = Vec::new();
        for config in configs {
            files.extend(config.files);
            scripts.push(config.script);
        }
        Self {
            files,
            script: scripts.join("\n"),
        }
    }
}
