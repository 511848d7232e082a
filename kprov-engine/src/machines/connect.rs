//! Waiting for SSH, and rotating the host key at the first connection.

use std::time::{Duration, SystemTime};

use kprov_core::provider::Power;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Error, ErrorKind, Result, progress};
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::layout::Machine;
use kprov_model::script::Script;
use kprov_model::step::StepStatus;
use tokio::time::Instant;

use super::power::set_power;
use crate::context::ClusterContext;
use crate::guest::HOST_KEY_PATH;
use crate::ssh::Inspection;

const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// Checks whether a machine that is already running accepts a new script.
pub async fn check_connection(context: &ClusterContext, machine: &Machine) -> Result<StepStatus> {
    require_unchanged_address(context, machine)?;
    match context.inspect_guest(machine).await {
        Ok(inspection) => Ok(StepStatus::from_bool(
            !inspection.is_busy,
            "a script from an earlier run is still running",
        )),
        Err(error) if error.is_retryable() => Ok(StepStatus::Pending(error.message.clone())),
        Err(error) => Err(error),
    }
}

/// Waits until the machine accepts a new script over SSH.
pub async fn connect_to_machine(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let is_first_boot = !context.state().read(|state| state.has_connected(&machine.name));
    let can_reboot = is_first_boot && context.get_provisioner(machine).can_repeat_first_boot();
    let inspection = match wait_for_ssh(context, machine).await {
        // Guests sometimes hang early in a boot, and one that was never connected to has no data to lose.
        Err(error) if error.kind == ErrorKind::Timeout && can_reboot => {
            progress::note("SSH timed out; rebooting the machine");
            set_power(context, machine, Power::Off).await?;
            set_power(context, machine, Power::On).await?;
            wait_for_ssh(context, machine).await?
        }
        result => result?,
    };
    if is_first_boot {
        rotate_host_key(context, machine).await?;
    } else if inspection.is_busy {
        progress::note("waiting for a script from an earlier run");
        context.run_script(machine, Script::mutating("true")).await?;
        context.inspect_guest(machine).await?;
    }
    Ok(())
}

/// Sets the guest's clock to the host's. The connection must be open, or the time would be stale on arrival.
pub async fn set_clock(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    context
        .run_script(machine, Script::read_only(format!("date -s @{now:.3}")))
        .await?;
    Ok(())
}

async fn wait_for_ssh(context: &ClusterContext, machine: &Machine) -> Result<Inspection> {
    let start = Instant::now();
    let timeout = context.scale_timeout(context.get_provisioner(machine).get_boot_timeout());
    wait_until("SSH", timeout, PROBE_INTERVAL, || poll_ssh(context, machine, start)).await
}

async fn poll_ssh(context: &ClusterContext, machine: &Machine, start: Instant) -> Result<PollStatus<Inspection>> {
    let elapsed = start.elapsed();
    // The hypervisor is polled more often while the address from DHCP is unknown.
    let period_seconds = if context.get_address(machine).is_ok() { 5 } else { 1 };
    let period_start = start + Duration::from_secs(elapsed.as_secs() / period_seconds * period_seconds);
    match context
        .hypervisors()
        .poll_machine(machine, period_start)
        .await?
        .map(|info| info.power)
    {
        Some(Power::On) => require_unchanged_address(context, machine)?,
        Some(power) => return Err(Error::failed(format!("{} is {power}, and did not boot", machine.name))),
        None => return Err(Error::failed(format!("{} no longer exists", machine.name))),
    }
    let target = context.get_ssh_target(machine).await?;
    let address = context.get_address(machine)?;
    if machine.address.is_none() && target.route.address.ip() != address {
        // The hypervisor may have reported a stale DHCP lease before.
        context.guests().invalidate_target(&machine.name);
    }
    // The timeout grows, so that a guest under heavy load can respond in time.
    if !context
        .guests()
        .probe_ssh_port(&target, Duration::from_secs(1) + elapsed / 20)
        .await
    {
        return Ok(PollStatus::Pending(format!("no SSH server at {address}")));
    }
    Ok(PollStatus::Ready(context.inspect_guest(machine).await?))
}

/// Certificates and etcd contain a node's address, so a node cannot adopt a new one from DHCP.
fn require_unchanged_address(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let recorded = context
        .state()
        .read(|state| state.get_machine(&machine.name).map(|record| record.address))?;
    let observed = context
        .hypervisors()
        .find_machine(&machine.name)
        .and_then(|observed| observed.info.address);
    if let (None, Some(recorded), Some(observed)) = (machine.address, recorded, observed)
        && recorded != observed
    {
        let mac = machine.get_mac(context.hypervisors().get_owner().id);
        let error = Error::conflict(format!("DHCP has moved {} from {recorded} to {observed}", machine.name));
        return Err(error.fix(format!(
            "reserve {recorded} for {mac} on the DHCP server, and restart the machine"
        )));
    }
    Ok(())
}

async fn rotate_host_key(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let record = context
        .state()
        .read(|state| state.get_machine(&machine.name).cloned())?;
    let script = Script::mutating(include_str!("scripts/rotate-host-key.sh"))
        .with_variable("HOST_KEY", HOST_KEY_PATH)
        .with_stdin(record.host_key.to_private_openssh());
    context.run_script(machine, script).await?;
    let address = context.get_address(machine)?;
    context.state().update(|state| {
        if let Some(record) = state.machines.get_mut(&machine.name) {
            record.boot_key = None;
            record.address = Some(address);
        }
    })?;
    // This rewrites `known_hosts` without the boot key.
    context.guests().invalidate_target(&machine.name);
    context.get_ssh_target(machine).await?;
    Ok(())
}
