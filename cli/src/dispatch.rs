//! Maps each subcommand to an engine command, and its result to an [`Output`].

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use kprov_core::provider::Severity;
use kprov_core::{Context, Result};
use kprov_engine::{Engine, Request, commands};
use serde_json::{Value, json};

use crate::args::{Arguments, Command, ImageCommand, SnapshotCommand, UpOptions, command_line};
use crate::exit::ExitAction;
use crate::output::{Output, encode_path, print_stderr};
use crate::progress::Progress;
use crate::{formatters, init, timings};

pub async fn run_command(
    engine: &Engine,
    request: &Request,
    arguments: Arguments,
    progress: &Progress,
) -> Result<ExitAction> {
    let start_time = Instant::now();
    let mut code = ExitCode::SUCCESS;
    let output = match arguments.command {
        Command::Up(options) => run_up(engine, request, &options, progress).await?,
        Command::Down { id } => {
            let deletion = commands::run_down(engine, request, id).await?;
            let text = formatters::format_machine_list("deleted", &deletion.deleted);
            Output::new(json!(deletion), text)
        }
        Command::Stop => {
            let names = commands::run_stop(engine, request).await?;
            let text = formatters::format_machine_list("stopped", &names);
            Output::new(json!({ "stopped": names }), text)
        }
        Command::Start => {
            let outcome = commands::run_start(engine, request).await?;
            formatters::format_outcome(&outcome, start_time.elapsed())
        }
        Command::Snapshot(command) => run_snapshot_command(engine, request, command).await?,
        Command::Clone { clone_name, snapshot } => {
            let outcome = commands::clone_cluster(engine, request, &clone_name, snapshot.as_deref()).await?;
            formatters::format_outcome(&outcome, start_time.elapsed())
        }
        Command::Bundle { archive } => {
            commands::write_bundle(engine, request, &archive).await?;
            let text = format!("Wrote {}. Use it with `kprov up --bundle`.", archive.display());
            Output::from_path(&archive, text)
        }
        Command::Addons(command) => {
            formatters::format_addons_outcome(&commands::run_addons(engine, request, &command.into()).await?)
        }
        Command::Services => formatters::format_endpoints(&commands::list_service_endpoints(engine, request).await?),
        Command::Inventory => Output::from_json(commands::build_inventory(engine, request).await?),
        Command::Schema => Output::from_json(engine.registry.build_schema()),
        Command::Plan(stage) => formatters::format_plan(&commands::run_plan(engine, request, stage.to_stage()).await?),
        Command::Validate => formatters::format_layout(&commands::validate_cluster(engine, request)?),
        Command::Render { output_directory } => {
            let files = commands::render_files(engine, request, &output_directory).await?;
            let paths: Value = files.iter().map(|file| encode_path(file)).collect();
            let text = format!("Wrote {} files under {}.", files.len(), output_directory.display());
            Output::new(json!({ "files": paths }), text)
        }
        Command::Status => formatters::format_status(&commands::get_status(engine, request).await?),
        Command::List => formatters::format_clusters(&commands::list_clusters(engine, request).await?),
        Command::Init { distro } => init::write_cluster_file(engine, request, distro.as_deref())?,
        Command::Import { source } => import_cluster_file(engine, request, &source)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "kprov", &mut script);
            let script = String::from_utf8_lossy(&script);
            Output::new(json!({ "script": script }), script)
        }
        Command::Kubeconfig { merge: true, .. } => {
            let path = find_user_kubeconfig(engine)?;
            let context = commands::merge_kubeconfig(engine, request, &path).await?;
            let text = format!("{context} is the current context of {}.", path.display());
            Output::new(json!({ "path": encode_path(&path), "context": context }), text)
        }
        Command::Kubeconfig { path: true, .. } => {
            let path = commands::write_kubeconfig(engine, request).await?;
            Output::from_path(&path, path.display().to_string())
        }
        Command::Kubeconfig { .. } => {
            let path = commands::write_kubeconfig(engine, request).await?;
            let text = std::fs::read_to_string(&path).context(format_args!("reading {}", path.display()))?;
            let json = serde_json::from_str(&text).context(format_args!("parsing {}", path.display()))?;
            Output::new(json, text)
        }
        Command::Ssh { node, command } => {
            let with_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
            let mut ssh = commands::build_ssh_command(engine, request, &node, with_terminal).await?;
            ssh.args(command);
            return Ok(ExitAction::Exec(ssh));
        }
        Command::Logs { node } => {
            let text = commands::read_console(engine, request, &node).await?;
            Output::new(json!({ "console": text }), text)
        }
        Command::Doctor => {
            let findings = commands::run_doctor(engine, request).await?;
            let is_ready = findings.iter().all(|finding| finding.severity != Severity::Problem);
            if !is_ready {
                code = ExitCode::FAILURE;
            }
            formatters::format_findings(&findings, is_ready)
        }
        Command::Image(command) => run_image_command(engine, request, command).await?,
        Command::Backends => formatters::format_backends(&engine.registry.list_backend_sources()),
    };
    Ok(ExitAction::Print {
        output,
        format: arguments.output,
        code,
    })
}

async fn run_up(engine: &Engine, request: &Request, options: &UpOptions, progress: &Progress) -> Result<Output> {
    let start_time = Instant::now();
    if let Some(trace_path) = &options.timings {
        timings::validate_trace_path(trace_path)?;
    }
    let outcome = commands::run_up(engine, request, options.stage.to_stage(), options.bundle.as_deref()).await?;
    if let Some(trace_path) = &options.timings {
        progress.clear_rows();
        timings::report_timings(&outcome.actions, start_time, trace_path)?;
    }
    Ok(formatters::format_outcome(&outcome, start_time.elapsed()))
}

async fn run_image_command(engine: &Engine, request: &Request, command: ImageCommand) -> Result<Output> {
    match command {
        ImageCommand::Build { refresh } => {
            let policy = if refresh {
                commands::CachePolicy::Refresh
            } else {
                commands::CachePolicy::Reuse
            };
            let ids = commands::build_images(engine, request, policy).await?;
            let lines: Vec<String> = ids
                .iter()
                .map(|id| format!("The image {} is ready.", id.short()))
                .collect();
            Ok(Output::new(json!({ "ids": ids }), lines.join("\n")))
        }
        ImageCommand::List => {
            let images = commands::list_images(engine, request).await?;
            Ok(formatters::format_images(&images, "There are no images."))
        }
        ImageCommand::Load { archive } => {
            let image_load = commands::load_image(engine, request, &archive).await?;
            let text = format!("Loaded {} on {}.", archive.display(), image_load.nodes.join(", "));
            Ok(Output::new(json!(image_load), text))
        }
        ImageCommand::Prune => {
            let images = commands::prune_images(engine, request).await?;
            Ok(formatters::format_images(&images, "There are no images to prune."))
        }
    }
}

async fn run_snapshot_command(engine: &Engine, request: &Request, command: SnapshotCommand) -> Result<Output> {
    match command {
        SnapshotCommand::Save { snapshot } => {
            commands::save_snapshot(engine, request, &snapshot).await?;
            let text = format!("Saved the snapshot {snapshot}.");
            Ok(Output::new(json!({ "saved": snapshot }), text))
        }
        SnapshotCommand::Restore { snapshot } => {
            let start_time = Instant::now();
            let outcome = commands::restore_snapshot(engine, request, &snapshot).await?;
            Ok(formatters::format_outcome(&outcome, start_time.elapsed()))
        }
        SnapshotCommand::List => {
            let snapshots = commands::list_snapshots(engine, request)?;
            Ok(formatters::format_snapshots(&snapshots))
        }
        SnapshotCommand::Delete { snapshot } => {
            let data_loss = commands::delete_snapshot(engine, request, &snapshot).await?;
            let json = json!({ "deleted": snapshot, "data_loss": data_loss });
            Ok(Output::new(json, format!("Deleted the snapshot {snapshot}.")))
        }
    }
}

fn import_cluster_file(engine: &Engine, request: &Request, source: &Path) -> Result<Output> {
    let draft = kprov_import::read_source(source)?;
    let overrides = kprov_import::Overrides {
        name: request.name.as_deref(),
        backend: request.backend.as_deref(),
    };
    let import = draft.finish(overrides, &|file| commands::resolve_standalone_layout(engine, file))?;
    for difference in &import.differences {
        print_stderr(&format!("{}: {}", difference.key, difference.description));
    }
    Ok(Output::new(json!(import), import.to_yaml()?))
}

/// Returns the first file in `KUBECONFIG` that is outside the clusters' state directories, or else `~/.kube/config`.
fn find_user_kubeconfig(engine: &Engine) -> Result<PathBuf> {
    let path_list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    for path in std::env::split_paths(&path_list) {
        if path.file_name().is_some() && !commands::is_cluster_file(engine, &path) {
            return Ok(path);
        }
    }
    let home = etcetera::home_dir().context("finding your home directory")?;
    Ok(home.join(".kube/config"))
}
