//! Tests a backend against the contract of [`Provider`](crate::Provider).
//!
//! The kit creates small machines from blank disks, so it needs no guest OS and no other program. Every resource has a
//! random id and a name that starts with `kit-`, and is deleted afterwards, even after a failure.
//!
//! ```no_run
//! use kprov_core::conformance::{self, Fixture};
//!
//! # async fn conforms(backend: &dyn kprov_core::Backend, scratch: &std::path::Path) {
//! let fixture = Fixture::new(serde_json::json!({ "uri": "test:///default" }), scratch);
//! conformance::run(backend, fixture).await.assert_passed();
//! # }
//! ```

mod cluster;
mod context;
mod disks;
mod fixture;
mod outcome;
mod report;
mod rules;

use std::time::{Duration, Instant};

use context::TestContext;
pub use fixture::{Decoy, Fixture, Hooks};
use outcome::{RuleError, RuleOutcome};
pub use report::{Outcome, Report, Ruling};

use crate::plugin::unwind;
use crate::{Backend, Error};

/// Runs every rule sequentially. A rule that fails, hangs or panics does not stop the others.
pub async fn run(backend: &dyn Backend, fixture: Fixture) -> Report {
    let mut report = Report::default();
    let timeout = fixture.timeout;
    let started = Instant::now();
    let context = match run_with_timeout(timeout, async { Ok(TestContext::new(backend, &fixture)?) }).await {
        Ok(context) => context,
        Err(rule_error) => {
            report.record("set_up", started, Err(rule_error));
            return report;
        }
    };
    for rule in rules::ALL
        .iter()
        .filter(|rule| rule.name.starts_with(&fixture.rule_prefix))
    {
        let started = Instant::now();
        let result = run_with_timeout(timeout, (rule.check)(&context)).await;
        let cleanup_result = run_with_timeout(timeout, context.clean_up()).await;
        // A rule's own failure is more informative. Its leaked resources are reported by the final cleanup.
        let result = if matches!(result, Err(RuleError::Failed(_))) {
            result
        } else {
            cleanup_result.and(result)
        };
        report.record(rule.name, started, result);
    }
    let started = Instant::now();
    if let Err(rule_error) = run_with_timeout(timeout, context.clean_up_all()).await {
        report.record("clean_up", started, Err(rule_error));
    }
    report
}

async fn run_with_timeout<T>(timeout: Duration, future: impl Future<Output = RuleOutcome<T>>) -> RuleOutcome<T> {
    match tokio::time::timeout(timeout, unwind::catch_async(future)).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(Error::failed(format!("panicked: {panic}")).into()),
        Err(_) => Err(Error::failed(format!("timed out after {timeout:?}"))
            .fix("if the hypervisor is slow, raise the timeout with `Fixture::patience`")
            .into()),
    }
}
