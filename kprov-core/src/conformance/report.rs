//! The results of a conformance run.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use super::outcome::{RuleError, RuleOutcome};
use crate::Error;

/// The results of all rules that were selected.
#[derive(Clone, Debug, Default)]
#[must_use = "call `assert_passed`"]
pub struct Report {
    /// One for each rule, in the order of execution. `set_up` and `clean_up` appear only if they failed.
    pub rulings: Vec<Ruling>,
}

/// The result of one rule.
#[derive(Clone, Debug)]
pub struct Ruling {
    /// The rule's name, such as `power::pause`.
    pub rule: &'static str,
    /// Whether the rule passed.
    pub outcome: Outcome,
    /// The rule's duration, including its cleanup.
    pub took: Duration,
}

/// Whether a rule passed, was skipped or failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The backend satisfies the rule.
    Passed,
    /// The rule did not run. The text names the missing capability, hook or setting.
    Skipped(String),
    /// The backend violates the rule.
    Failed(Error),
}

impl Report {
    /// Returns whether no rule failed and at least one passed.
    pub fn passed(&self) -> bool {
        let (passed, _, failed) = self.count_outcomes();
        passed > 0 && failed == 0
    }

    /// Prints the report if the run passed, and otherwise panics with it.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "the backend does not conform:\n{self}");
        println!("{self}");
    }

    /// Returns the names of the skipped rules, so that a test can pin them.
    pub fn skipped(&self) -> Vec<&'static str> {
        let skipped = self
            .rulings
            .iter()
            .filter(|rule_result| matches!(rule_result.outcome, Outcome::Skipped(_)));
        skipped.map(|rule_result| rule_result.rule).collect()
    }

    pub(super) fn record(&mut self, rule: &'static str, started: Instant, result: RuleOutcome) {
        let outcome = match result {
            Ok(()) => Outcome::Passed,
            Err(RuleError::Skipped(reason)) => Outcome::Skipped(reason),
            Err(RuleError::Failed(error)) => Outcome::Failed(error),
        };
        self.rulings.push(Ruling {
            rule,
            outcome,
            took: started.elapsed(),
        });
    }

    /// Counts the rules that passed, were skipped, and failed.
    fn count_outcomes(&self) -> (usize, usize, usize) {
        let passed = self
            .rulings
            .iter()
            .filter(|rule_result| rule_result.outcome == Outcome::Passed)
            .count();
        let skipped = self.skipped().len();
        (passed, skipped, self.rulings.len() - passed - skipped)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Ruling { rule, outcome, took } in &self.rulings {
            match outcome {
                Outcome::Passed => writeln!(f, "ok       {rule} ({:.2} s)", took.as_secs_f64())?,
                Outcome::Skipped(reason) => writeln!(f, "skipped  {rule}: {reason}")?,
                Outcome::Failed(error) => writeln!(f, "FAILED   {rule}: {error}")?,
            }
        }
        match self.count_outcomes() {
            (0, _, 0) => write!(f, "no rule ran"),
            (passed, skipped, failed) => write!(f, "{passed} passed, {skipped} skipped, {failed} failed"),
        }
    }
}
