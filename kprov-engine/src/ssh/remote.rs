//! The commands that the guest's login shell runs.

use kprov_core::provider::EMULATED_SMBIOS_FAMILY;
use kprov_model::script::{MARKERS_DIRECTORY, Marker, Script, render_script};

use super::shell::Inspection;

const LOCK_FILE: &str = "/run/kprov.lock";
const MEMORY_DIRECTORY: &str = "/run/";
const DISK_DIRECTORY: &str = "/var/tmp/";

/// A script's standard input, with its size in bytes.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// Small, and possibly secret, so it is buffered in memory.
    Inline { size: u64 },
    /// Possibly large, so it is buffered on disk.
    File { size: u64 },
}

/// Renders the command that runs `script` with `input`.
pub fn render_command(script: &Script, input: Input) -> String {
    let mut text = render_input_check(input) + &script.text;
    if let Some((marker, value)) = &script.marker {
        text = wrap_with_marker(&text, *marker, value);
    }
    let variables = [
        ("IS_MUTATING", if script.is_mutating { "true" } else { "false" }),
        ("LOCK_FILE", LOCK_FILE),
        ("SCRIPT_TEXT", text.as_str()),
    ];
    render_script(include_str!("scripts/run.sh"), &variables)
}

/// A lost connection is indistinguishable from the end of the input, so a script starts only after all of its input has
/// arrived. SSH authenticates each byte, so only the size needs a check.
fn render_input_check(input: Input) -> String {
    let (directory, size) = match input {
        Input::Inline { size: 0 } => return String::new(),
        Input::Inline { size } => (MEMORY_DIRECTORY, size),
        Input::File { size } => (DISK_DIRECTORY, size),
    };
    let size = size.to_string();
    let variables = [("BUFFER_DIRECTORY", directory), ("INPUT_SIZE", size.as_str())];
    render_script(include_str!("scripts/buffer-input.sh"), &variables) + "\n"
}

/// Returns a script that runs `text` unless `marker` has `value`, and then writes `value` to `marker`.
fn wrap_with_marker(text: &str, marker: Marker, value: &str) -> String {
    let marker_file = marker.get_path();
    // Inspection skips the hidden file, and a crash leaves either the old marker or the new one.
    let staged_marker_file = format!("{MARKERS_DIRECTORY}/.{}", marker.get_name());
    let variables = [
        ("MARKERS_DIRECTORY", MARKERS_DIRECTORY),
        ("MARKER_FILE", marker_file.as_str()),
        ("STAGED_MARKER_FILE", staged_marker_file.as_str()),
        ("MARKER_VALUE", value),
    ];
    let check_marker = render_script(include_str!("scripts/check-marker.sh"), &variables);
    let write_marker = include_str!("scripts/write-marker.sh");
    // In a subshell, `text` can call `exit` and assign variables without affecting `write_marker`.
    format!("{check_marker}\n(\n{text}\n)\n{write_marker}")
}

/// Renders a command that prints `path:line` for the boot id, the SMBIOS family and each marker.
///
/// It tests the lock first, so a script that finishes meanwhile is reported either as running or by its marker.
pub fn render_inspection_command() -> String {
    let variables = [("LOCK_FILE", LOCK_FILE), ("MARKERS_DIRECTORY", MARKERS_DIRECTORY)];
    render_script(include_str!("scripts/inspect.sh"), &variables)
}

/// Parses the output of [`render_inspection_command`].
pub fn parse_inspection(output: &str) -> Inspection {
    let mut inspection = Inspection::default();
    for (path, value) in output.lines().filter_map(|line| line.split_once(':')) {
        match path.rsplit_once('/').unwrap_or(("", path)) {
            (MARKERS_DIRECTORY, name) => {
                inspection.status.markers.insert(name.to_owned(), value.to_owned());
            }
            (_, "boot_id") => value.clone_into(&mut inspection.status.boot_id),
            (_, "product_family") => inspection.is_emulated = value == EMULATED_SMBIOS_FAMILY,
            (_, "busy") => inspection.is_busy = true,
            _ => {}
        }
    }
    inspection
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use kprov_core::guest::quote;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NO_INPUT: Input = Input::Inline { size: 0 };

    /// Builds a command that runs `line` with its fixed paths redirected to `directory`.
    fn build_command(directory: &tempfile::TempDir, line: &str) -> Command {
        let line = line.replace(MARKERS_DIRECTORY, "./marks").replace(LOCK_FILE, "./lock");
        let mut command = Command::new("sh");
        command
            .args(["-c", &line.replace(MEMORY_DIRECTORY, ".").replace(DISK_DIRECTORY, ".")])
            .current_dir(directory);
        command
    }

    fn run_command(directory: &tempfile::TempDir, line: &str) -> Output {
        build_command(directory, line).output().unwrap()
    }

    #[test]
    fn a_script_does_not_start_on_truncated_input() {
        let script = Script::mutating("cat >program.new; mv program.new program")
            .with_completion_marker(Marker::new("installed"), "yes");
        for input in [Input::Inline { size: 8 }, Input::File { size: 8 }] {
            let directory = tempfile::tempdir().unwrap();
            let input_file = tempfile::NamedTempFile::new().unwrap();
            let run_with_input = |content: &str| {
                std::fs::write(&input_file, content).unwrap();
                build_command(&directory, &render_command(&script, input))
                    .stdin(input_file.reopen().unwrap())
                    .output()
                    .unwrap()
            };
            let output = run_with_input("1234");
            assert_eq!(output.status.code(), Some(1));
            assert_eq!(output.stdout, b"received 4 of 8 bytes of input\n");
            assert_eq!(
                kprov_core::fs::entries(directory.path()).unwrap(),
                [directory.path().join("lock")]
            );
            assert!(run_with_input("12345678").status.success());
            assert_eq!(std::fs::read(directory.path().join("program")).unwrap(), b"12345678");
        }
    }

    #[test]
    fn a_marker_is_synced_before_and_after_it_appears() {
        let directory = tempfile::tempdir().unwrap();
        let log_sync = r#"sync() { echo "$(cat marks/job 2>/dev/null || echo absent)"; }"#;
        let line = render_command(
            &Script::mutating("true").with_completion_marker(Marker::new("job"), "done"),
            NO_INPUT,
        );
        // Replaces `flock -o LOCK_FILE sh -euc`, so that the script calls the function.
        let output = run_command(
            &directory,
            &format!("{log_sync}\nflock() {{ shift 4; (eval \"$1\"); }}\n{line}"),
        );
        assert_eq!(String::from_utf8(output.stdout).unwrap(), "absent\ndone\n");
    }

    #[test]
    fn a_script_with_a_marker_is_skipped_after_it_succeeds() {
        let directory = tempfile::tempdir().unwrap();
        let script = Script::mutating("echo ran; test -e ready; echo finished")
            .with_completion_marker(Marker::new("job"), "it's done");
        let run_script = || {
            let output = run_command(&directory, &render_command(&script, NO_INPUT));
            (output.status.success(), String::from_utf8(output.stdout).unwrap())
        };
        assert_eq!(run_script(), (false, "ran\n".to_owned()));
        std::fs::write(directory.path().join("ready"), "").unwrap();
        assert_eq!(run_script(), (true, "ran\nfinished\n".to_owned()));
        assert_eq!(run_script(), (true, String::new()));

        let stdout = String::from_utf8(run_command(&directory, &render_inspection_command()).stdout).unwrap();
        let inspection = parse_inspection(&stdout.replace("./marks", MARKERS_DIRECTORY));
        assert_eq!(inspection.status.markers["job"], "it's done");
        assert!(
            !inspection.is_busy && inspection.status.boot_id.len() == 36,
            "{inspection:?}"
        );
    }

    #[test]
    fn exit_status_255_is_mapped_to_254() {
        let output = run_command(
            &tempfile::tempdir().unwrap(),
            &render_command(&Script::read_only("exit 255"), NO_INPUT),
        );
        assert_eq!(output.status.code(), Some(254));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn quoted_text_is_not_interpreted(text in "[ -~\n\té]{0,40}") {
            let script = Script::mutating(format!("printf %s {}", quote(&text)));
            let output = run_command(&tempfile::tempdir().unwrap(), &render_command(&script, NO_INPUT));
            prop_assert_eq!(output.stdout, text.as_bytes());
        }
    }
}
