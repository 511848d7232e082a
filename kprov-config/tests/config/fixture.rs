//! A cluster file in a temporary directory, with the context in which it is resolved.

use std::path::PathBuf;

use ipnet::Ipv4Net;
use kprov_config::{Document, HypervisorInfo, ResolveContext, Spec};
use kprov_core::provider::{Capabilities, Hypervisor};
use kprov_core::{ErrorKind, Result};
use kprov_model::layout::Layout;
use tempfile::TempDir;

use crate::fakes::FakeExtensions;

pub const SSH_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me@host";
const FILE_NAME: &str = "kprov.yaml";

pub struct Fixture {
    directory: TempDir,
    assignments: Vec<String>,
    backend: Option<&'static str>,
    /// Describes every hypervisor.
    hypervisor: HypervisorInfo,
    taken_ranges: Vec<Ipv4Net>,
    pinned: Option<Layout>,
}

pub fn list_machine_names(layout: &Layout) -> Vec<&str> {
    layout.machines.iter().map(|machine| machine.name.as_str()).collect()
}

pub fn list_addresses(layout: &Layout) -> Vec<String> {
    layout
        .machines
        .iter()
        .filter_map(|machine| Some(machine.address?.to_string()))
        .collect()
}

impl Fixture {
    /// Creates a fixture whose cluster file has `content`.
    pub fn new(content: impl AsRef<[u8]>) -> Self {
        let capabilities = Capabilities {
            creates_networks: true,
            uefi: true,
            ..Capabilities::default()
        };
        let fixture = Self {
            directory: TempDir::new().expect("the temporary directory can be created"),
            assignments: Vec::new(),
            backend: None,
            hypervisor: HypervisorInfo {
                capabilities,
                description: None,
            },
            taken_ranges: Vec::new(),
            pinned: None,
        };
        fixture.with_file(FILE_NAME, content)
    }

    pub fn get_path(&self, file_name: &str) -> PathBuf {
        self.directory.path().join(file_name)
    }

    pub fn with_file(self, file_name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.get_path(file_name), content).expect("the temporary directory is writable");
        self
    }

    pub fn with_set(mut self, assignment: &str) -> Self {
        self.assignments.push(assignment.to_owned());
        self
    }

    pub fn with_pinned(mut self, layout: &Layout) -> Self {
        self.pinned = Some(layout.clone());
        self
    }

    pub fn with_backend(mut self, backend: &'static str) -> Self {
        self.backend = Some(backend);
        self
    }

    pub fn with_taken_ranges(mut self, ranges: &[Ipv4Net]) -> Self {
        self.taken_ranges = ranges.to_vec();
        self
    }

    pub fn with_hypervisor(mut self, description: Hypervisor) -> Self {
        self.hypervisor.description = Some(description);
        self
    }

    pub fn with_capabilities(mut self, update: impl FnOnce(&mut Capabilities)) -> Self {
        update(&mut self.hypervisor.capabilities);
        self
    }

    pub fn with_existing_network(self) -> Self {
        self.with_capabilities(|capabilities| capabilities.creates_networks = false)
    }

    pub fn load_spec(&self) -> Result<Spec> {
        let mut document = Document::read(&self.get_path(FILE_NAME))?;
        for assignment in &self.assignments {
            document.set(assignment)?;
        }
        let name = document.get_name().unwrap_or("lab".to_owned());
        document.validate(&name, self.backend, &FakeExtensions)
    }

    pub fn resolve_spec(&self, spec: &Spec) -> Result<Layout> {
        let hypervisors = spec
            .list_hypervisors()
            .iter()
            .map(|(name, _)| (name.clone(), self.hypervisor.clone()))
            .collect();
        spec.resolve(&ResolveContext {
            pinned: self.pinned.as_ref(),
            hypervisors: &hypervisors,
            taken_ranges: &self.taken_ranges,
        })
    }

    pub fn try_resolve_layout(&self) -> Result<Layout> {
        self.resolve_spec(&self.load_spec()?)
    }

    #[track_caller]
    pub fn resolve_layout(&self) -> Layout {
        self.try_resolve_layout().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Returns the text of the expected error, without the temporary directory's path.
    #[track_caller]
    pub fn get_error(&self) -> String {
        let error = self.try_resolve_layout().expect_err("the input is invalid");
        assert_eq!(error.kind, ErrorKind::BadInput, "{error}");
        let prefix = format!("{}/", self.directory.path().display());
        error.to_string().replace(&prefix, "")
    }

    #[track_caller]
    pub fn assert_error_contains(&self, expected: &str) {
        let error = self.get_error();
        assert!(error.contains(expected), "`{expected}` is not in:\n{error}");
    }
}
