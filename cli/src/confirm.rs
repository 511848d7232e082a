//! The confirmation prompt that precedes data loss.

use std::io::IsTerminal;
use std::sync::Arc;

use kprov_core::{Context, Error, Result};
use kprov_engine::ConfirmFn;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::output::{format_list, print_stderr};

/// Returns a callback that always lists the data loss, and prompts unless `assume_yes`.
pub fn create_confirm_fn(assume_yes: bool) -> ConfirmFn {
    Arc::new(move |heading, data_loss| {
        print_stderr(&format_list(&heading, &data_loss));
        Box::pin(async move {
            if !assume_yes {
                prompt_for_confirmation().await?;
            }
            Ok(())
        })
    })
}

async fn prompt_for_confirmation() -> Result<()> {
    if !std::io::stdin().is_terminal() {
        let message = "cannot ask for confirmation: stdin is not a terminal. The listed data was not deleted";
        return Err(Error::bad_input(message).fix("add --yes"));
    }
    console::Term::stderr()
        .write_str("Continue? [y/N] ")
        .context("writing the confirmation prompt")?;
    let mut answer = String::new();
    BufReader::new(tokio::io::stdin())
        .read_line(&mut answer)
        .await
        .context("reading the confirmation from stdin")?;
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("confirmation declined. The listed data was not deleted")),
    }
}
