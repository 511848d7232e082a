//! The confirmation that precedes every deletion.

use futures::future::try_join_all;
use kprov_core::{Error, Result};
use kprov_model::step::Step;

use crate::engine::Engine;

/// Takes each step's declaration of data loss. The executor refuses to run a step that still has one.
pub async fn collect_data_loss(steps: &mut [Step<'_>]) -> Result<Vec<String>> {
    let declarations: Vec<_> = steps.iter_mut().filter_map(|step| step.data_loss.take()).collect();
    Ok(try_join_all(declarations).await?.concat())
}

pub fn describe_machine_disks(name: &str) -> String {
    format!("the machine {name}, with its disks")
}

/// Returns `data_loss` once the user has confirmed it. An empty list needs no confirmation.
///
/// `implicit_selection` is the error for a request that does not clearly name its cluster. `--yes` does not override it.
pub async fn confirm_data_loss(
    engine: &Engine,
    implicit_selection: Option<&Error>,
    heading: &str,
    data_loss: Vec<String>,
) -> Result<Vec<String>> {
    if data_loss.is_empty() {
        return Ok(data_loss);
    }
    if let Some(error) = implicit_selection {
        return Err(error.clone());
    }
    (engine.confirm)(heading.to_owned(), data_loss.clone()).await?;
    Ok(data_loss)
}
