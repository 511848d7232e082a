//! `up --timings`: the critical path, and a trace in Chrome's Trace Event Format.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use kprov_core::{Context, Error, ErrorKind, Result, fs};
use kprov_engine::Action;
use kprov_model::step::StepId;
use serde_json::{Value, json};

use crate::output::{format_table, print_stderr};

/// The first bytes of every trace that kprov writes.
const TRACE_PREFIX: &str = r#"{"traceEvents":"#;

/// Rejects a `path` that is not writable, or that contains anything but an earlier trace. Call it before the run.
pub fn validate_trace_path(path: &Path) -> Result<()> {
    let result = require_overwritable(path).and_then(|()| require_writable_directory(path));
    result.map_err(|error| {
        error
            .with_kind(ErrorKind::BadInput)
            .fix("specify another file with --timings=FILE")
    })
}

fn require_overwritable(path: &Path) -> Result<()> {
    let Ok(metadata) = path.metadata() else {
        return Ok(());
    };
    if metadata.is_file() {
        let mut prefix = Vec::new();
        File::open(path)
            .and_then(|file| file.take(TRACE_PREFIX.len() as u64).read_to_end(&mut prefix))
            .context(format_args!("reading {}", path.display()))?;
        // An empty file, such as `mktemp` creates, has no data to lose.
        if prefix.is_empty() || prefix == TRACE_PREFIX.as_bytes() {
            return Ok(());
        }
    }
    let message = format!("{} exists, and is not a trace file", path.display());
    Err(Error::bad_input(message))
}

/// Tests the nearest existing ancestor of `path`, because missing directories are created with the trace.
fn require_writable_directory(path: &Path) -> Result<()> {
    let absolute_path = std::path::absolute(path).context(path.display())?;
    let directory = absolute_path
        .ancestors()
        .skip(1)
        .find(|directory| directory.exists())
        .unwrap_or(&absolute_path);
    tempfile::tempfile_in(directory).context(format_args!("writing {}", path.display()))?;
    Ok(())
}

/// Prints the critical path, and writes the trace to `trace_path`. Times are relative to `start_time`.
pub fn report_timings(actions: &[Action], start_time: Instant, trace_path: &Path) -> Result<()> {
    let rows = find_critical_path(actions).into_iter().map(|action| {
        let offset = action.span.start - start_time;
        let duration = action.span.end - action.span.start;
        [
            format!("{:7.1} s", offset.as_secs_f64()),
            format!("{:7.1} s", duration.as_secs_f64()),
            action.id.to_string(),
        ]
    });
    print_stderr(&format_table(["    START", " DURATION", "CRITICAL PATH"], rows));
    fs::write_private(trace_path, build_trace(actions, start_time).to_string())?;
    print_stderr(&format!(
        "Wrote the trace to {}. Open it at ui.perfetto.dev.",
        trace_path.display()
    ));
    Ok(())
}

/// Follows each action's slowest dependency back from the action that finished last. The result is in execution order.
fn find_critical_path(actions: &[Action]) -> Vec<&Action> {
    let actions_by_id: HashMap<&StepId, &Action> = actions.iter().map(|action| (&action.id, action)).collect();
    let mut path = Vec::new();
    let mut current = actions.last();
    while let Some(action) = current {
        path.push(action);
        current = action.waited_for.as_ref().and_then(|id| actions_by_id.get(id).copied());
    }
    path.reverse();
    path
}

/// Uses a process per target and a thread per action, because a target's actions may overlap.
fn build_trace(actions: &[Action], start_time: Instant) -> Value {
    let mut process_ids: HashMap<&str, usize> = HashMap::new();
    let mut events = Vec::new();
    for (index, Action { id, reason, span, .. }) in actions.iter().enumerate() {
        let thread_id = index + 1;
        let process_id = *process_ids.entry(&id.target).or_insert(thread_id);
        if process_id == thread_id {
            events.push(json!({ "ph": "M", "name": "process_name", "pid": process_id, "args": { "name": id.target } }));
        }
        events.push(json!({
            "ph": "X",
            "name": id.verb.to_string(),
            "pid": process_id,
            "tid": thread_id,
            "ts": (span.start - start_time).as_micros(),
            "dur": (span.end - span.start).as_micros(),
            "args": { "reason": reason },
        }));
    }
    json!({ "traceEvents": events })
}
