//! The actions that a command ran, or would run.

use std::time::Duration;

use kprov_core::guest::quote;
use kprov_engine::commands::{AddonsOutcome, Outcome};
use serde_json::json;

use super::table::format_table_or;
use crate::output::{Output, encode_path, format_list};

/// Formats the result of `up`, `start`, `clone` or `snapshot restore`.
pub fn format_outcome(outcome: &Outcome, elapsed: Duration) -> Output {
    let name = &outcome.name;
    let state = if outcome.kubeconfig.is_some() {
        "is ready"
    } else {
        "has reached the requested stage"
    };
    let summary = if outcome.actions.is_empty() {
        format!("{name} {state}; there was nothing to do.")
    } else {
        format!("{name} {state}, after {:.0} s.", elapsed.as_secs_f64())
    };
    let mut paragraphs = vec![summary];
    let mut json = json!(outcome);
    if let Some(path) = &outcome.kubeconfig {
        json["kubeconfig"] = encode_path(path);
        paragraphs.push(format!("  export KUBECONFIG={}", quote(&path.to_string_lossy())));
        paragraphs.push(format!(
            "Or add the cluster to your kubeconfig with `kprov --name {name} kubeconfig --merge`."
        ));
    }
    paragraphs.extend_from_slice(&outcome.notes);
    Output::new(json, paragraphs.join("\n\n"))
}

pub fn format_plan(plan: &Outcome) -> Output {
    let rows = plan.actions.iter().map(|action| {
        let id = &action.id;
        [id.verb.to_string(), id.target.clone(), action.reason.clone()]
    });
    let empty_message = format!("{} is up to date.", plan.name);
    let table = format_table_or(["ACTION", "TARGET", "REASON"], rows, &empty_message);
    let mut paragraphs = vec![table.trim_end().to_owned()];
    if !plan.data_loss.is_empty() {
        let heading = format!("`kprov up` will delete from {}:", plan.name);
        paragraphs.push(format_list(&heading, &plan.data_loss));
    }
    paragraphs.extend_from_slice(&plan.notes);
    let json = json!({ "actions": plan.actions, "data_loss": plan.data_loss, "notes": plan.notes });
    Output::new(json, paragraphs.join("\n\n"))
}

pub fn format_addons_outcome(outcome: &AddonsOutcome) -> Output {
    let steps: Vec<String> = outcome.actions.iter().map(|action| action.id.to_string()).collect();
    let summary = if steps.is_empty() {
        "There was nothing to do.".to_owned()
    } else {
        format_list("Completed steps:", &steps)
    };
    let mut lines = vec![summary];
    lines.extend_from_slice(&outcome.notes);
    Output::new(json!(outcome), lines.join("\n"))
}

/// `participle` says what was done to the machines, such as `deleted`.
pub fn format_machine_list(participle: &str, names: &[String]) -> String {
    if names.is_empty() {
        format!("No machine had to be {participle}.")
    } else {
        format!("{}: {participle}.", names.join(", "))
    }
}
