//! Executes a graph of steps, each as soon as its dependencies are done.

use std::collections::HashMap;
use std::ops::Range;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kprov_core::{Error, Result};
use kprov_model::step::{Step, StepId, StepStatus};
use serde::Serialize;
use tokio::time::Instant;

use crate::events::{Observer, run_with_progress};

/// A step that has to run, or that ran.
#[derive(Clone, Debug, Serialize)]
pub struct Action {
    /// The step's id.
    #[serde(flatten)]
    pub id: StepId,
    /// Why it has to run.
    pub reason: String,
    /// `false` if earlier actions prevent the step's check, so that it may turn out to be done.
    pub checked: bool,
    /// The time of its check and its run.
    #[serde(skip)]
    pub span: Range<std::time::Instant>,
    /// The last action that it waited for.
    #[serde(skip)]
    pub waited_for: Option<StepId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Only checks run.
    Plan,
    Apply,
}

#[derive(Debug)]
pub struct StepFailure {
    pub step: StepId,
    pub error: Error,
}

struct WaitingStep<'a> {
    step: Option<Step<'a>>,
    unmet_count: usize,
    is_checkable: bool,
}

impl<'a> WaitingStep<'a> {
    fn take_if_ready(&mut self) -> Option<Step<'a>> {
        self.step.take_if(|_| self.unmet_count == 0)
    }
}

struct CompletedStep {
    id: StepId,
    waited_for: Option<StepId>,
    /// `None` if the step had nothing to do.
    action: Option<Action>,
}

/// Returns the actions in an order that respects their dependencies. The first failure drops the running steps, each of
/// which can be resumed.
pub async fn execute_graph(steps: Vec<Step<'_>>, mode: Mode, observer: &Observer) -> Result<Vec<Action>, StepFailure> {
    let mut dependents: HashMap<StepId, Vec<usize>> = HashMap::new();
    let mut waiting: Vec<WaitingStep<'_>> = Vec::new();
    for (index, step) in steps.into_iter().enumerate() {
        if mode == Mode::Apply && step.data_loss.is_some() {
            return Err(StepFailure {
                step: step.id,
                error: Error::failed("the data loss has not been confirmed"),
            });
        }
        for dependency in &step.dependencies {
            dependents.entry(dependency.clone()).or_default().push(index);
        }
        waiting.push(WaitingStep {
            unmet_count: step.dependencies.len(),
            is_checkable: true,
            step: Some(step),
        });
    }

    let mut running = FuturesUnordered::new();
    for step in waiting.iter_mut().filter_map(WaitingStep::take_if_ready) {
        running.push(execute_step(step, true, None, mode, observer));
    }
    let mut actions = Vec::new();
    while let Some(result) = running.next().await {
        let CompletedStep { id, waited_for, action } = result?;
        let last_action = if action.is_some() { Some(id.clone()) } else { waited_for };
        for index in dependents.remove(&id).unwrap_or_default() {
            let dependent = &mut waiting[index];
            dependent.unmet_count -= 1;
            dependent.is_checkable &= mode == Mode::Apply || action.is_none();
            if let Some(step) = dependent.take_if_ready() {
                running.push(execute_step(
                    step,
                    dependent.is_checkable,
                    last_action.clone(),
                    mode,
                    observer,
                ));
            }
        }
        if let Some(action) = action {
            actions.push(action);
        }
    }

    match waiting.into_iter().find_map(|remaining| remaining.step) {
        None => Ok(actions),
        Some(step) => {
            let error = Error::failed(format!("{step:?} has a cyclic or missing dependency"));
            Err(StepFailure { step: step.id, error })
        }
    }
}

async fn execute_step(
    step: Step<'_>,
    is_checkable: bool,
    waited_for: Option<StepId>,
    mode: Mode,
    observer: &Observer,
) -> Result<CompletedStep, StepFailure> {
    let start = Instant::now().into_std();
    let Step {
        id,
        purpose,
        check,
        run,
        ..
    } = step;
    let to_failure = |error: Error| StepFailure {
        step: id.clone(),
        error,
    };
    let status = if is_checkable {
        check.await.map_err(to_failure)?
    } else {
        StepStatus::Pending(purpose.to_owned())
    };
    let StepStatus::Pending(reason) = status else {
        return Ok(CompletedStep {
            id,
            waited_for,
            action: None,
        });
    };
    if mode == Mode::Apply {
        run_with_progress(id.clone(), observer, run).await.map_err(to_failure)?;
    }
    let span = start..Instant::now().into_std();
    let action = Action {
        id: id.clone(),
        reason,
        checked: is_checkable,
        span,
        waited_for: waited_for.clone(),
    };
    Ok(CompletedStep {
        id,
        waited_for,
        action: Some(action),
    })
}

/// Runs `tasks` concurrently, each to completion even if another fails, and returns the first error.
pub async fn run_to_completion(tasks: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    futures::future::join_all(tasks).await.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use kprov_model::step::Verb;

    use super::*;

    fn build_id(name: &str) -> StepId {
        StepId::new(Verb::Create, name)
    }

    fn build_step(name: &str, is_done: bool, seconds: u64, dependencies: &[&str]) -> Step<'static> {
        let run = async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok(())
        };
        Step::lossless(
            build_id(name),
            "purpose",
            StepStatus::from_bool(is_done, "missing").into_check(),
            run,
        )
        .depends_on(dependencies.iter().map(|name| build_id(name)))
    }

    async fn list_actions(steps: Vec<Step<'static>>, mode: Mode) -> Result<Vec<String>, StepFailure> {
        let actions = execute_graph(steps, mode, &(Arc::new(drop) as Observer)).await?;
        Ok(actions
            .iter()
            .map(|action| format!("{} {}", action.id.target, action.reason))
            .collect())
    }

    #[tokio::test(start_paused = true)]
    async fn step_waits_only_for_its_dependencies() {
        let start = Instant::now();
        let steps = vec![
            build_step("a1", false, 1, &[]),
            build_step("a2", false, 9, &["a1"]),
            build_step("b1", false, 8, &[]),
            build_step("b2", false, 1, &["b1"]),
        ];
        list_actions(steps, Mode::Apply).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn plan_runs_nothing_and_checks_what_it_can() {
        let start = Instant::now();
        let steps = vec![
            build_step("a", true, 1, &[]),
            build_step("b", false, 1, &["a"]),
            build_step("c", true, 1, &["b"]),
        ];
        assert_eq!(
            list_actions(steps, Mode::Plan).await.unwrap(),
            ["b missing", "c purpose"]
        );
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test]
    async fn destructive_step_runs_only_after_its_data_loss_is_collected() {
        let build_steps = || {
            let data_loss = async { Ok(vec!["a disk".to_owned()]) };
            let check = StepStatus::Pending("exists".to_owned()).into_check();
            vec![Step::destructive(build_id("a"), "purpose", data_loss, check, async {
                Ok(())
            })]
        };
        assert_eq!(
            list_actions(build_steps(), Mode::Apply).await.unwrap_err().step,
            build_id("a")
        );
        let mut steps = build_steps();
        assert_eq!(
            crate::data_loss::collect_data_loss(&mut steps).await.unwrap(),
            ["a disk"]
        );
        assert_eq!(list_actions(steps, Mode::Apply).await.unwrap(), ["a exists"]);
    }

    #[tokio::test]
    async fn cyclic_or_missing_dependency_fails() {
        for dependency in ["a", "absent"] {
            let failure = list_actions(vec![build_step("a", true, 0, &[dependency])], Mode::Apply)
                .await
                .unwrap_err();
            assert_eq!(failure.step, build_id("a"));
        }
    }
}
