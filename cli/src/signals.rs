//! SIGINT and SIGTERM. The first signal cancels the command, whose steps are all resumable, and lets sessions close.

use kprov_core::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::ExitAction;

/// Runs `command` until it completes or a signal arrives. A second signal exits the process immediately.
pub async fn run_until_signal(command: impl Future<Output = Result<ExitAction>>) -> Result<ExitAction> {
    let mut interrupt = signal(SignalKind::interrupt()).context("installing the SIGINT handler")?;
    let mut terminate = signal(SignalKind::terminate()).context("installing the SIGTERM handler")?;
    let mut receive_signal = async move || {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        kind.as_raw_value() as u8
    };
    let (sender, first_signal) = tokio::sync::oneshot::channel();
    // A separate task, so that a second signal exits even while the command blocks or a session closes.
    tokio::spawn(async move {
        sender.send(receive_signal().await).ok();
        std::process::exit(128 + i32::from(receive_signal().await));
    });
    tokio::select! {
        // Ctrl-C also terminates child processes, and the resulting errors must not be reported.
        biased;
        Ok(signal) = first_signal => Ok(ExitAction::Interrupted { signal }),
        result = command => result,
    }
}
