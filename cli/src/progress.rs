//! Progress on stderr: a live row per machine on a terminal, and timestamped lines otherwise.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::style;
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use kprov_core::progress::Update;
use kprov_engine::Event;
use kprov_model::step::StepId;
use parking_lot::Mutex;

use crate::output::{print_stderr, print_warning};

/// The minimum interval between two lines about one transfer.
const TRANSFER_LINE_INTERVAL: Duration = Duration::from_secs(5);
const SPINNER_INTERVAL: Duration = Duration::from_millis(200);
/// Above this count, a row is removed when its step finishes.
const MAX_ROW_COUNT: usize = 20;

/// Displays the engine's events.
pub enum Progress {
    Rows(LiveRows),
    Lines(LinePrinter),
}

impl Progress {
    /// Uses live rows on a terminal, unless `is_logging`: log lines would corrupt the rows.
    pub fn new(is_logging: bool) -> Self {
        let display = MultiProgress::new();
        if is_logging || display.is_hidden() {
            Self::Lines(LinePrinter {
                start_time: Instant::now(),
                last_transfer_lines: Mutex::default(),
                last_notes: Mutex::default(),
            })
        } else {
            Self::Rows(LiveRows {
                display,
                rows_by_target: Mutex::default(),
            })
        }
    }

    pub fn handle_event(&self, event: Event) {
        match self {
            Self::Rows(rows) => rows.handle_event(event),
            Self::Lines(printer) => printer.handle_event(event),
        }
    }

    /// Erases the live rows. Call it before printing a result or an error.
    pub fn clear_rows(&self) {
        if let Self::Rows(rows) = self {
            for (_, row) in rows.rows_by_target.lock().drain() {
                row.finish_and_clear();
            }
        }
    }
}

/// A row for each target, which shows its latest step.
pub struct LiveRows {
    display: MultiProgress,
    rows_by_target: Mutex<HashMap<String, ProgressBar>>,
}

impl LiveRows {
    fn handle_event(&self, event: Event) {
        match event {
            Event::Warning(text) => self.display.suspend(|| print_warning(&text)),
            Event::Started(step) => {
                let row = self.get_or_add_row(&step);
                row.set_style(parse_style("{spinner:.cyan} {elapsed:>4.dim} {wide_msg}"));
                row.reset_elapsed();
                row.set_message(step.to_string());
                row.enable_steady_tick(SPINNER_INTERVAL);
            }
            Event::Progress(step, update) => self.get_or_add_row(&step).set_message(format_update(&step, &update)),
            Event::Finished(step, _) => self.finish_row(&step),
        }
    }

    fn get_or_add_row(&self, step: &StepId) -> ProgressBar {
        self.rows_by_target
            .lock()
            .entry(step.target.clone())
            .or_insert_with(|| self.display.add(ProgressBar::new_spinner()))
            .clone()
    }

    fn finish_row(&self, step: &StepId) {
        let row = self.get_or_add_row(step);
        row.disable_steady_tick();
        let mut rows = self.rows_by_target.lock();
        if rows.len() > MAX_ROW_COUNT {
            rows.remove(&step.target);
            row.finish_and_clear();
            self.display.remove(&row);
        } else {
            let check_mark = style("✓").for_stderr().green();
            row.set_style(parse_style(&format!("{check_mark}      {{wide_msg:.dim}}")));
            row.set_message(step.to_string());
        }
    }
}

/// Prints a timestamped line for each event, except repeated ones.
pub struct LinePrinter {
    start_time: Instant,
    /// The time of each transfer's last line, by the transfer's name.
    last_transfer_lines: Mutex<HashMap<String, Instant>>,
    /// A step that polls sends the same note repeatedly.
    last_notes: Mutex<HashMap<StepId, String>>,
}

impl LinePrinter {
    fn handle_event(&self, event: Event) {
        match event {
            Event::Warning(text) => print_warning(&text),
            Event::Started(step) => self.print_line(&step.to_string()),
            Event::Progress(step, update) => self.print_update(&step, &update),
            Event::Finished(step, duration) => {
                self.print_line(&format!("{step}: done in {:.1} s", duration.as_secs_f64()));
            }
        }
    }

    fn print_update(&self, step: &StepId, update: &Update) {
        match update {
            Update::Note(note) => {
                let previous_note = self.last_notes.lock().insert(step.clone(), note.clone());
                if previous_note.as_ref() == Some(note) {
                    return;
                }
            }
            Update::Bytes { what: name, .. } => {
                let mut last_lines = self.last_transfer_lines.lock();
                let last_line_age = last_lines.get(name).map(Instant::elapsed);
                if last_line_age.is_some_and(|age| age < TRANSFER_LINE_INTERVAL) {
                    return;
                }
                last_lines.insert(name.clone(), Instant::now());
            }
        }
        self.print_line(&format_update(step, update));
    }

    fn print_line(&self, text: &str) {
        print_stderr(&format!("[{:6.1}s] {text}", self.start_time.elapsed().as_secs_f64()));
    }
}

fn format_update(step: &StepId, update: &Update) -> String {
    match update {
        Update::Note(note) => format!("{step}: {note}"),
        Update::Bytes {
            what: name,
            done,
            total,
        } => match total {
            Some(total) => format!("{step}: {name}, {} of {}", HumanBytes(*done), HumanBytes(*total)),
            None => format!("{step}: {name}, {}", HumanBytes(*done)),
        },
    }
}

fn parse_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
