//! FakeGuests that keep their markers and their host key, and that let in only who knows that key.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::id::ClusterId;
use kprov_core::provider::{BootData, MachineSpec, Power};
use kprov_core::{Error, Result, async_trait};
use kprov_engine::{ConnectionScope, Inspection, Shell, SshTarget};
use kprov_model::context::GuestStatus;
use kprov_model::script::Script;

use serde_json::Value;

use super::FakeEnvironment;

const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";

#[derive(Default)]
pub struct FakeGuests {
    disks: Mutex<HashMap<String, FakeDisk>>,
    /// No SSH server ever starts.
    pub is_blank: AtomicBool,
}

#[derive(Clone, Default)]
pub struct FakeDisk {
    /// How many machines of this name there have been.
    pub generation: u32,
    pub boot_data: String,
    pub boot_key: String,
    pub host_key: String,
    pub markers: BTreeMap<String, String>,
    /// Each with its input.
    pub scripts: Vec<String>,
    pub is_sealed: bool,
    spec: Option<MachineSpec>,
}

impl FakeGuests {
    pub fn get(&self, name: &str) -> FakeDisk {
        self.lock_disks()[name].clone()
    }

    pub(super) fn install(&self, spec: &MachineSpec) {
        let key = match &spec.boot {
            BootData::CloudInit(boot) => boot
                .files
                .iter()
                .find(|file| file.path == HOST_KEY)
                .map(|file| file.content.clone().into_bytes()),
            BootData::Ignition { config } => {
                let config: Value = serde_json::from_str(config).expect("it is JSON");
                let file = config["storage"]["files"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|file| file["path"] == HOST_KEY);
                file.and_then(|file| {
                    STANDARD
                        .decode(file["contents"]["source"].as_str()?.strip_prefix("data:;base64,")?)
                        .ok()
                })
            }
        };
        let key = derive_public_key(&key.expect("there is a host key"));
        let mut disks = self.lock_disks();
        let disk = disks.entry(spec.machine.name.clone()).or_default();
        *disk = FakeDisk {
            generation: disk.generation + 1,
            boot_data: serde_json::to_string(&spec.boot).expect("it is data"),
            boot_key: key.clone(),
            host_key: key,
            spec: Some(spec.clone()),
            ..FakeDisk::default()
        };
    }

    /// Returns the spec that the original was created with.
    pub(super) fn clone_disk(&self, from: &str, to: &str) -> MachineSpec {
        let disk = self.get(from);
        self.lock_disks().insert(to.to_owned(), disk.clone());
        disk.spec.expect("it was installed")
    }

    fn lock_disks(&self) -> MutexGuard<'_, HashMap<String, FakeDisk>> {
        self.disks.lock().expect("the mutex is not poisoned")
    }
}

fn derive_public_key(private: &[u8]) -> String {
    let key = ssh_key::PrivateKey::from_openssh(private).expect("it is a private key");
    key.public_key().to_openssh().expect("it can be encoded")
}

impl FakeEnvironment {
    async fn is_listening(&self, target: &SshTarget) -> bool {
        let is_on = self
            .find(&target.machine)
            .await
            .is_some_and(|info| info.power == Power::On);
        is_on && !self.guests.is_blank.load(Ordering::Relaxed)
    }

    async fn log_in(&self, target: &SshTarget) -> Result<FakeDisk> {
        if !self.is_listening(target).await {
            return Err(Error::unavailable("connection refused"));
        }
        let disk = self.guests.get(&target.machine.name);
        let known = std::fs::read_to_string(
            target
                .directory
                .join(format!("ssh/{}.known_hosts", target.machine.name)),
        );
        assert!(
            known.expect("there are known hosts").contains(&disk.host_key),
            "the host key is not the known one"
        );
        Ok(disk)
    }

    async fn execute(&self, target: &SshTarget, script: &Script) -> Result<String> {
        let mut disk = self.log_in(target).await?;
        if script
            .marker
            .as_ref()
            .is_some_and(|(name, value)| disk.markers.get(name.get_name()) == Some(value))
        {
            return Ok(String::new());
        }
        if script.text.contains("ssh-keygen") {
            disk.host_key = derive_public_key(&script.stdin);
        }
        assert_ne!(
            disk.host_key, disk.boot_key,
            "nothing is sent while the key from the boot data is in use"
        );
        disk.is_sealed = script.text.contains("poweroff");
        if disk.is_sealed {
            self.provider.set_power(target.machine.clone(), Power::Off).await?;
        }
        disk.markers.extend(
            script
                .marker
                .clone()
                .map(|(name, value)| (name.get_name().to_owned(), value)),
        );
        disk.scripts
            .push(format!("{}{}", script.text, String::from_utf8_lossy(&script.stdin)));
        let output = match script.text.as_str() {
            "cat /etc/machine-id" => disk.generation.to_string(),
            text if text.contains("systemctl show") => "active".to_owned(),
            _ => String::new(),
        };
        self.guests.lock_disks().insert(target.machine.name.clone(), disk);
        Ok(output)
    }
}

#[async_trait]
impl Shell for FakeEnvironment {
    async fn probe_ssh_port(&self, target: &SshTarget, _: Duration) -> bool {
        self.is_listening(target).await
    }

    async fn inspect(&self, target: &SshTarget) -> Result<Inspection> {
        let disk = self.log_in(target).await?;
        let status = GuestStatus {
            boot_id: disk.generation.to_string(),
            markers: disk.markers,
        };
        Ok(Inspection {
            status,
            ..Inspection::default()
        })
    }

    async fn run_script(&self, target: &SshTarget, script: &Script, _: Option<&Path>) -> Result<String> {
        if !script.is_mutating {
            return self.execute(target, script).await;
        }
        self.injector.intercept("script", self.execute(target, script)).await
    }

    async fn close_connections(&self, _: &Path, _: ClusterId, _: ConnectionScope<'_>) -> Result<()> {
        Ok(())
    }
}
