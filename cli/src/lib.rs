//! The `kprov` command. A program with its own backend or distro registers it with [`App`].

mod args;
mod confirm;
mod directories;
mod dispatch;
mod exit;
mod formatters;
mod init;
mod output;
mod progress;
mod signals;
mod timings;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use etcetera::BaseStrategy;
use kprov_core::{Backend, Context, ErrorKind, Result, plugin};
use kprov_engine::commands::clean_up_image_build;
use kprov_engine::{Engine, Event, Registry};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub use kprov_model::Bootstrapper;

pub use crate::args::command_line;
use crate::args::{Arguments, Command, ImageCommand};
use crate::directories::resolve_directory;
use crate::exit::ExitAction;
use crate::progress::Progress;

const LIBVIRT_INSTALL_HINT: &str = "in kprov's source directory, with libvirt's headers installed (libvirt-dev or \
                                    libvirt-devel), run `cargo install --locked --path cli --features libvirt`";

/// The kprov program. [`App::default`] has the built-in backends and distros.
#[derive(Debug)]
pub struct App {
    registry: Registry,
}

impl Default for App {
    fn default() -> Self {
        let mut registry = Registry::default();
        registry
            .install_hints
            .insert("libvirt".to_owned(), LIBVIRT_INSTALL_HINT.to_owned());
        let app = Self { registry }
            .backend(kprov_backend_qemu::Qemu::default())
            .backend(kprov_backend_vsphere::Vsphere);
        #[cfg(feature = "libvirt")]
        let app = app.backend(kprov_backend_libvirt::Libvirt);
        app.distro(kprov_distros::Kubeadm)
            .distro(kprov_distros::Rke2)
            .distro(kprov_distros::Okd)
    }
}

impl App {
    /// Registers a backend.
    pub fn backend(mut self, backend: impl Backend + 'static) -> Self {
        self.registry.backends.push(Arc::new(backend));
        self
    }

    /// Registers a distro.
    pub fn distro(mut self, distro: impl Bootstrapper + 'static) -> Self {
        self.registry.distros.push(Arc::new(distro));
        self
    }

    /// Returns the cluster file's JSON Schema, with the keys of the registered backends and distros.
    pub fn schema(&self) -> serde_json::Value {
        self.registry.build_schema()
    }

    /// Runs the command line. Call it first in `main`: the QEMU backend re-executes this program as its switch.
    pub fn run(self) -> ExitCode {
        kprov_backend_qemu::serve_if_asked();
        let arguments = Arguments::parse();
        let progress = Arc::new(Progress::new(arguments.verbose));
        if arguments.verbose {
            enable_logging();
        }
        let format = arguments.output;
        self.try_run(arguments, &progress).unwrap_or_else(|error| {
            progress.clear_rows();
            output::print_error(&error, format);
            ExitCode::from(if error.kind == ErrorKind::BadInput { 2 } else { 1 })
        })
    }

    fn try_run(self, arguments: Arguments, progress: &Arc<Progress>) -> Result<ExitCode> {
        let engine = self.create_engine(arguments.yes, progress.clone())?;
        let runtime = tokio::runtime::Runtime::new().context("starting the async runtime")?;
        let result = runtime.block_on(run_and_clean_up(&engine, arguments, progress));
        // Dropping the runtime would wait forever for a blocked read of the terminal or of an unresponsive hypervisor.
        runtime.shutdown_background();
        progress.clear_rows();
        result?.execute()
    }

    fn create_engine(mut self, assume_yes: bool, progress: Arc<Progress>) -> Result<Engine> {
        let home = resolve_directory("KPROV_HOME", BaseStrategy::data_dir)?;
        let cache_directory = resolve_directory("KPROV_CACHE", BaseStrategy::cache_dir)?;
        self.registry.plugin_path = plugin::search_path(&home);
        let observer = Arc::new(move |event| progress.handle_event(event));
        let confirm = confirm::create_confirm_fn(assume_yes);
        Ok(Engine::new(home, cache_directory, self.registry, observer, confirm))
    }
}

fn enable_logging() {
    let filter = Targets::new().with_target("kprov", LevelFilter::DEBUG);
    let stderr_layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry().with(stderr_layer).with(filter).init();
}

/// Runs the command until it completes or a signal cancels it, and then closes the hypervisor sessions.
async fn run_and_clean_up(engine: &Engine, arguments: Arguments, progress: &Progress) -> Result<ExitAction> {
    let request = arguments.build_request()?;
    let builds_images = matches!(
        arguments.command,
        Command::Bundle { .. } | Command::Image(ImageCommand::Build { .. })
    );
    let result = signals::run_until_signal(dispatch::run_command(engine, &request, arguments, progress)).await;
    if builds_images
        && matches!(result, Ok(ExitAction::Interrupted { .. }))
        && let Err(error) = clean_up_image_build(engine, &request).await
    {
        let warning = format!("cannot delete the image build's temporary cluster; run `kprov down`: {error}");
        progress.handle_event(Event::Warning(warning));
    }
    engine.registry.close_providers().await;
    result
}
