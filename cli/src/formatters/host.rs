//! The host's diagnostics, images and backends.

use std::time::Duration;

use console::style;
use indicatif::{HumanBytes, HumanDuration};
use kprov_core::provider::{Finding, Severity};
use kprov_engine::BackendSource;
use kprov_engine::commands::ImageEntry;
use serde_json::json;

use super::table::{format_optional, format_table_or};
use crate::output::{Output, format_table};

const SHORT_ID_LENGTH: usize = 12;

pub fn format_findings(findings: &[Finding], is_ready: bool) -> Output {
    let text: String = findings.iter().map(format_finding).collect();
    Output::new(json!({ "ready": is_ready, "findings": findings }), text)
}

fn format_finding(finding: &Finding) -> String {
    let severity = match finding.severity {
        Severity::Ok => style("ok     ").green(),
        Severity::Warning => style("warning").yellow(),
        Severity::Problem => style("problem").red().bold(),
    };
    let mut message = finding.message.clone();
    if let Some(fix) = &finding.fix {
        message += &format!("\nhelp: {fix}");
    }
    format!("{severity}  {}\n", message.replace('\n', "\n         "))
}

pub fn format_images(images: &[ImageEntry], empty_message: &str) -> Output {
    let rows = images.iter().map(|image| {
        [
            image.id.chars().take(SHORT_ID_LENGTH).collect::<String>(),
            image.location.clone(),
            image.kind.clone(),
            format_optional(image.bytes.map(HumanBytes), "-"),
            format_optional(image.age_seconds.map(Duration::from_secs).map(HumanDuration), "-"),
            image.title.clone(),
        ]
    });
    let header = ["ID", "LOCATION", "KIND", "SIZE", "AGE", "DESCRIPTION"];
    let text = format_table_or(header, rows, empty_message);
    Output::new(json!({ "images": images }), text)
}

pub fn format_backends(backends: &[BackendSource]) -> Output {
    let rows = backends.iter().map(|backend| {
        let source = match &backend.error {
            Some(error) => format!("{} ({error})", backend.source),
            None => backend.source.clone(),
        };
        let version = format_optional(backend.version.as_ref(), "-");
        [backend.name.clone(), version, source]
    });
    let text = format_table(["NAME", "VERSION", "SOURCE"], rows);
    Output::new(json!({ "backends": backends }), text)
}
