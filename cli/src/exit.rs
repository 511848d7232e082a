//! How the process exits.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use kprov_core::{Context, Result};

use crate::args::Format;
use crate::output::{Output, print_stderr};

/// The last action of the process, which runs after the hypervisor sessions are closed.
pub enum ExitAction {
    /// Prints the result, and exits with `code`.
    Print {
        output: Output,
        format: Format,
        code: ExitCode,
    },
    /// Replaces the process with `ssh`.
    Exec(Command),
    /// Exits with the shell's code for `signal`.
    Interrupted { signal: u8 },
}

impl ExitAction {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Print { output, format, code } => {
                output.print(format)?;
                Ok(code)
            }
            Self::Exec(mut command) => Err(command.exec()).context("starting ssh"),
            Self::Interrupted { signal } => {
                print_stderr("Interrupted. Run the same command again to resume.");
                Ok(ExitCode::from(128 + signal))
            }
        }
    }
}
