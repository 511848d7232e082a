//! Shell scripts for guests.
//!
//! Keep each script in a `.sh` file that ShellCheck reads, and pass values to it as variables. Give the variables
//! upper-case names, which ShellCheck assumes to be set, and avoid names of the environment such as `PATH` or `USER`.

use std::fmt;
use std::time::Duration;

use kprov_core::guest::{quote, quote_all};

/// The guest's directory of completion markers.
pub const MARKERS_DIRECTORY: &str = "/var/lib/kprov/marks";

const READ_ONLY_TIMEOUT: Duration = Duration::from_secs(30);
const MUTATING_TIMEOUT: Duration = Duration::from_secs(300);

/// Returns `source`, preceded by a quoted assignment for each of `variables`.
pub fn render_script(source: &str, variables: &[(&'static str, &str)]) -> String {
    let assignments: String = variables
        .iter()
        .map(|(name, value)| format!("{name}={}\n", quote(value)))
        .collect();
    assignments + source.trim_end()
}

/// The name of a one-line file in which a guest records that a script has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker(&'static str);

impl Marker {
    /// Creates a marker. Existing guests have files of that name, so it must never change.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }

    /// Returns the file's name.
    pub fn get_name(self) -> &'static str {
        self.0
    }

    /// Returns the file's absolute path.
    pub fn get_path(self) -> String {
        format!("{MARKERS_DIRECTORY}/{}", self.0)
    }
}

/// A script for `sh -eu`.
pub struct Script {
    /// Other users of the guest can read the text, so secrets go in `stdin`.
    pub text: String,
    /// The script's standard input.
    pub stdin: Vec<u8>,
    /// The timeout under hardware virtualization.
    pub timeout: Duration,
    /// If `true`, the script runs to completion even if kprov dies, under a lock that the next such script waits for.
    pub is_mutating: bool,
    /// See [`Script::with_completion_marker`].
    pub marker: Option<(Marker, String)>,
}

impl Script {
    /// Creates a script that takes no lock, with a timeout of 30 seconds.
    pub fn read_only(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            stdin: Vec::new(),
            timeout: READ_ONLY_TIMEOUT,
            is_mutating: false,
            marker: None,
        }
    }

    /// Creates a script that changes the guest, with a timeout of 5 minutes.
    pub fn mutating(text: impl Into<String>) -> Self {
        Self {
            timeout: MUTATING_TIMEOUT,
            is_mutating: true,
            ..Self::read_only(text)
        }
    }

    /// Sets the shell variable `name` to `value`, which needs no quoting.
    pub fn with_variable(self, name: &'static str, value: impl fmt::Display) -> Self {
        Self {
            text: render_script(&self.text, &[(name, &value.to_string())]),
            ..self
        }
    }

    /// Sets the positional parameters, which need no quoting.
    pub fn with_arguments<A: AsRef<str>>(self, arguments: impl IntoIterator<Item = A>) -> Self {
        Self {
            text: format!("set -- {}\n{}", quote_all(arguments), self.text),
            ..self
        }
    }

    /// Sets the standard input.
    pub fn with_stdin(self, stdin: impl Into<Vec<u8>>) -> Self {
        Self {
            stdin: stdin.into(),
            ..self
        }
    }

    /// Sets the timeout.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Writes `value` to `marker` once the script has succeeded and its changes are on disk. The script does not run on
    /// a guest whose marker already has that value.
    pub fn with_completion_marker(self, marker: Marker, value: impl Into<String>) -> Self {
        Self {
            marker: Some((marker, value.into())),
            ..self
        }
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn variables_and_arguments_are_not_interpreted(text in "[ -~\n\té]{0,40}") {
            let script = Script::read_only(r#"printf '%s|%s' "$VALUE" "$1""#);
            let script = script.with_variable("VALUE", &text).with_arguments([&text]);
            let output = Command::new("sh").args(["-euc", &script.text]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{text}|{text}"));
        }
    }
}
