//! Starting, pausing and stopping.

use std::path::Path;
use std::time::Duration;

use kprov_core::Result;
use kprov_core::lock::DirectoryLock;
use kprov_core::provider::Power;
use serde_json::json;
use tokio::process::Command;

use super::files::{MachineState, RECORD_FILE, is_disk};
use super::{Machine, MachineRecord};
use crate::daemon::OPERATION_TIMEOUT;
use crate::filesystem::{get_file_name, write_json};
use crate::host::Host;
use crate::qmp::Qmp;
use crate::settings::Accelerator;
use crate::sockets::Sockets;

/// The run states that a guest cannot continue from.
const CRASHED_STATES: [&str; 4] = ["internal-error", "guest-panicked", "shutdown", "inmigrate"];

impl Machine {
    fn get_sockets(&self) -> Sockets {
        Sockets::for_machine(&self.qemu.get_socket_directory(), self.name())
    }

    pub(super) fn remove_sockets(&self) -> Result<()> {
        Sockets::for_machine(&self.cluster.get_socket_directory(), self.name()).remove()
    }

    /// Makes the port of a running machine visible to a switch that scans `switch_directory`.
    pub fn link_port(&self, switch_directory: &Path) -> Result<()> {
        if self.qemu.is_running()? {
            self.get_sockets().link_port(switch_directory)?;
        }
        Ok(())
    }

    async fn connect_monitor(&self) -> Result<(Qmp, String)> {
        let mut qmp = self.get_sockets().connect().await?;
        self.qemu
            .verify_peer(qmp.get_peer_pid(), |file| get_file_name(file).is_some_and(is_disk))?;
        let status = qmp.query_status().await?;
        Ok((qmp, status))
    }

    /// Waits for a QMP session with the running QEMU, and returns it with the run state.
    pub(super) async fn wait_for_monitor(&self) -> Result<(Qmp, String)> {
        self.qemu.wait_for_connection(|| self.connect_monitor()).await
    }

    /// `None` if the machine is off. An error means that its state is unknown.
    async fn query_run_state(&self, timeout: Duration) -> Result<Option<String>> {
        Ok(self
            .qemu
            .probe(timeout, || self.connect_monitor())
            .await?
            .map(|(_, status)| status))
    }

    /// An error means that the power state is unknown, and has the cause and the fix.
    pub async fn query_power(&self, timeout: Duration) -> Result<Power> {
        Ok(match self.query_run_state(timeout).await?.as_deref() {
            None => Power::Off,
            Some("running") => Power::On,
            Some(_) => Power::Paused,
        })
    }

    pub async fn set_power(&self, power: Power, host: &Host) -> Result<()> {
        let _lock = DirectoryLock::acquire(&self.directory).await?;
        let command = match power {
            Power::Off => return self.power_off().await,
            Power::On => "cont",
            Power::Paused => "stop",
        };
        let mut record = self.read_record()?;
        match self.query_run_state(OPERATION_TIMEOUT).await? {
            None => self.launch(&record, host, false).await?,
            Some(status) if CRASHED_STATES.contains(&status.as_str()) => {
                self.qemu.stop().await?;
                self.launch(&record, host, false).await?;
            }
            Some(_) => {}
        }
        let (mut qmp, _) = self.wait_for_monitor().await.map_err(|error| match &error.output {
            Some(log) if log.contains("unsupported machine type") => {
                let file = self.directory.join(RECORD_FILE);
                error.fix(format!(
                    "use a QEMU that supports the machine type, or remove `machine_type` from {}",
                    file.display()
                ))
            }
            _ => error,
        })?;
        self.pin_machine_type(&mut record, &mut qmp).await?;
        // A save that was interrupted would block the guest until its migration completed.
        qmp.execute("migrate_cancel", json!({})).await?;
        qmp.execute(command, json!({})).await?;
        Ok(())
    }

    /// Uses no socket, so it also recovers from an unknown state.
    async fn power_off(&self) -> Result<()> {
        let is_orphan = self.read_state()? != MachineState::Complete
            && self.cluster.list_orphaned_machines()?.contains(&self.reference.name);
        if !is_orphan {
            self.read_record()?;
        }
        self.qemu.require_no_other_copy()?;
        self.qemu.stop().await?;
        self.remove_sockets()
    }

    pub(super) async fn pin_machine_type(&self, record: &mut MachineRecord, qmp: &mut Qmp) -> Result<()> {
        if record.machine_type.is_none() {
            record.machine_type = Some(qmp.query_machine_type().await?);
            write_json(&self.directory.join(RECORD_FILE), record)?;
        }
        Ok(())
    }

    /// Starts QEMU paused. With `is_incoming`, QEMU waits for an incoming migration of a snapshot's memory.
    pub(super) async fn launch(&self, record: &MachineRecord, host: &Host, is_incoming: bool) -> Result<()> {
        self.remove_sockets()?;
        let sockets = Sockets::for_machine(Path::new("."), self.name());
        let accelerator = host.select_accelerator().await?;
        let mut arguments = self.build_arguments(record, &host.settings, accelerator);
        // Starting paused distinguishes a guest that powers off immediately from a QEMU that fails to start.
        arguments
            .add_monitor(&sockets.monitor)
            .add_switch_port(&sockets.port)
            .add_flag("-S");
        if is_incoming {
            arguments.add("-incoming", "defer");
        }
        let mut qemu = Command::new(host.find_qemu()?);
        if accelerator == Accelerator::Tcg {
            // TCG spends a quarter of its time in translation block lookups, whose table this tunable puts on huge
            // pages.
            qemu.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        }
        self.qemu.spawn(qemu.args(arguments.as_slice()))
    }
}
