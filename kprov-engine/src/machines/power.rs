//! Powering a machine on and off.

use std::time::Duration;

use kprov_core::provider::Power;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Result, progress};
use kprov_model::context::RuntimeContext;
use kprov_model::layout::Machine;
use kprov_model::script::Script;
use tokio::time::Instant;

use crate::context::ClusterContext;
use crate::hypervisors::PowerState;
use crate::ssh::ConnectionScope;

const POWER_OFF_TIMEOUT: Duration = Duration::from_secs(120);
const POWER_OFF_INTERVAL: Duration = Duration::from_millis(500);

pub async fn set_power(context: &ClusterContext, machine: &Machine, power: Power) -> Result<()> {
    context.hypervisors().set_power(machine, power).await?;
    // A connection from before the change would hang until its keep-alives timed out.
    context.guests().close(ConnectionScope::Shell(&machine.name)).await
}

/// Shuts the guest down, and forces the power off if that fails.
pub async fn shut_down(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let power = context.hypervisors().get_power(&machine.name);
    if power == PowerState::Known(Power::Paused) {
        set_power(context, machine, Power::On).await?;
    }
    if power.may_be_running()
        && let Err(error) = shut_down_gracefully(context, machine).await
    {
        progress::note(format!(
            "graceful shutdown failed ({}); forcing power-off",
            error.message
        ));
    }
    set_power(context, machine, Power::Off).await
}

async fn shut_down_gracefully(context: &ClusterContext, machine: &Machine) -> Result<()> {
    context.inspect_guest(machine).await?;
    let script = Script::mutating(include_str!("scripts/shut-down.sh")).with_arguments(context.profile().node_units);
    context.run_script(machine, script).await?;
    wait_for_power_off(context, machine).await
}

pub async fn wait_for_power_off(context: &ClusterContext, machine: &Machine) -> Result<()> {
    let poll = || async {
        let info = context.hypervisors().poll_machine(machine, Instant::now()).await?;
        Ok(match info.map(|info| info.power) {
            Some(Power::Off) => PollStatus::Ready(()),
            Some(power) => PollStatus::Pending(format!("the power state is {power}")),
            None => PollStatus::Pending("the machine does not exist".to_owned()),
        })
    };
    let description = format!("{} to power off", machine.name);
    wait_until(
        &description,
        context.scale_timeout(POWER_OFF_TIMEOUT),
        POWER_OFF_INTERVAL,
        poll,
    )
    .await
}
