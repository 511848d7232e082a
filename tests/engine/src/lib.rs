//! A fake hypervisor, guests and distro, in which a command can be interrupted at any mutating call.

#![allow(
    missing_debug_implementations,
    reason = "they hold providers, which do not implement Debug"
)]

mod api;
mod distro;
mod faults;
mod guests;
mod hypervisor;
mod injector;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use kprov_backend_memory::Memory;
use kprov_core::provider::{Config, Inventory};
use kprov_core::{Backend, Error, Provider, Result};
use kprov_engine::{ApiAdapter, ConfirmFn, Engine, Event, Registry, Request, commands};
use kprov_model::Bootstrapper;
use kprov_model::step::Stage;
use tempfile::TempDir;

pub use self::distro::{FakeDistro, JOIN_SCRIPT, SECRET_FILE};
pub use self::faults::{FaultConfig, SnapshotFault};
use self::guests::FakeGuests;
pub use self::injector::{CallSelector, FaultInjector, FaultKind, InjectionPoint, list_injection_points};

const FILE: &str = "name: lab\nos: ./base.raw\npools: { worker: { count: 2 } }\n";

pub struct FakeEnvironment {
    /// The hypervisor, without fault injection.
    pub provider: Arc<dyn Provider>,
    pub guests: FakeGuests,
    pub injector: FaultInjector,
    pub identity: Mutex<String>,
    faults: Mutex<FaultConfig>,
    /// The port on loopback that stands for each machine's port 6443.
    pub api_port: OnceLock<u16>,
}

pub struct EngineFixture {
    pub environment: Arc<FakeEnvironment>,
    pub directory: TempDir,
    pub warnings: Arc<Mutex<Vec<String>>>,
    pub confirms: bool,
    pub distro: Arc<dyn Bootstrapper>,
    /// A fake by default. `|client| client` selects the real API client.
    pub api_adapter: ApiAdapter,
    pub cache: PathBuf,
}

impl Default for EngineFixture {
    fn default() -> Self {
        Self::with_backend(&Memory::default(), serde_json::json!({}), create_temporary_directory())
    }
}

impl EngineFixture {
    pub fn with_backend(backend: &dyn Backend, settings: serde_json::Value, directory: TempDir) -> Self {
        let config = Config {
            settings,
            data_dir: directory.path().join("data"),
            cache_dir: directory.path().join("backend-cache"),
        };
        let provider = backend.configure(config).expect("the settings are valid");
        let environment = FakeEnvironment {
            provider,
            guests: FakeGuests::default(),
            injector: FaultInjector::default(),
            identity: Mutex::default(),
            faults: Mutex::default(),
            api_port: OnceLock::new(),
        };
        Self::with_environment(Arc::new(environment), directory)
    }

    fn with_environment(environment: Arc<FakeEnvironment>, directory: TempDir) -> Self {
        let fixture = Self {
            environment,
            cache: directory.path().join("cache"),
            directory,
            warnings: Arc::default(),
            confirms: true,
            distro: Arc::new(FakeDistro::default()),
            api_adapter: api::create_fake_api,
        };
        fixture.write_file("base.raw", [&[0; 510][..], b"\x55\xaa", &[0; 3584]].concat());
        fixture.write_file("kprov.yaml", FILE);
        fixture
    }

    /// Another user of the same hypervisor, with the same file.
    pub fn create_second_user(&self) -> Self {
        Self::with_environment(self.environment.clone(), create_temporary_directory())
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.directory.path().join(name), content).expect("the temporary directory is writable");
    }

    pub fn set_faults(&self, faults: FaultConfig) {
        *self.environment.faults.lock().expect("the mutex is not poisoned") = faults;
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().expect("the mutex is not poisoned"))
    }

    pub fn get_state_path(&self) -> PathBuf {
        self.directory.path().join("home/clusters/lab/state.json")
    }

    /// Builds the engine of a new process.
    pub fn build_engine(&self) -> Engine {
        let mut registry = Registry::default();
        registry
            .backends
            .push(Arc::new(hypervisor::FakeBackend(self.environment.clone())));
        registry.distros.push(self.distro.clone());
        let warnings = self.warnings.clone();
        let observer = Arc::new(move |event| {
            if let Event::Warning(text) = event {
                warnings.lock().expect("the mutex is not poisoned").push(text);
            }
        });
        let confirms = self.confirms;
        let confirm: ConfirmFn = Arc::new(move |_, data_loss| {
            Box::pin(async move { confirms.ok_or(Error::bad_input(data_loss.join("; "))) })
        });
        let engine = Engine::new(
            self.directory.path().join("home"),
            self.cache.clone(),
            registry,
            observer,
            confirm,
        );
        Engine {
            shell: self.environment.clone(),
            api_adapter: self.api_adapter,
            ..engine
        }
    }

    pub fn build_request(&self, assignments: &[&str]) -> Request {
        let assignments = assignments.iter().map(|set| (*set).to_owned()).collect();
        Request {
            file: Some(self.directory.path().join("kprov.yaml")),
            assignments,
            ..Request::default()
        }
    }

    /// Returns the ids of the actions.
    pub async fn run_up(&self, assignments: &[&str]) -> Result<Vec<String>> {
        let outcome = commands::run_up(
            &self.build_engine(),
            &self.build_request(assignments),
            Stage::Addons,
            None,
        )
        .await?;
        Ok(outcome.actions.iter().map(|action| action.id.to_string()).collect())
    }

    pub async fn run_plan(&self, assignments: &[&str]) -> Result<Vec<String>> {
        let outcome = commands::run_plan(&self.build_engine(), &self.build_request(assignments), Stage::Addons).await?;
        Ok(outcome.actions.iter().map(|action| action.id.to_string()).collect())
    }

    pub async fn run_down(&self) -> Result<Vec<String>> {
        Ok(commands::run_down(&self.build_engine(), &self.build_request(&[]), None)
            .await?
            .deleted)
    }

    pub async fn get_inventory(&self) -> Inventory {
        self.environment
            .provider
            .inventory(None)
            .await
            .expect("the hypervisor responds")
    }

    pub async fn list_machine_names(&self) -> Vec<String> {
        self.get_inventory()
            .await
            .machines
            .into_iter()
            .map(|info| info.machine.name)
            .collect()
    }
}

/// A finished cluster, with no calls counted yet.
pub async fn create_running_cluster() -> EngineFixture {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.expect("`up` succeeds");
    fixture.environment.injector.take_calls();
    fixture
}

/// In memory, since every change of state is synced.
fn create_temporary_directory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").expect("a temporary directory")
}
