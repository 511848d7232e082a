//! Every power state transition, and deletion in every state.

use crate::Context;
use crate::conformance::context::TestContext;
use crate::conformance::outcome::{RuleError, RuleOutcome, require, require_capability};
use crate::provider::Power::{self, Off, On, Paused};
use crate::provider::{Firmware, MachineSpec};

pub async fn on_and_off(context: &TestContext<'_>) -> RuleOutcome {
    check_transitions(context, &[Off, Off, On, On, Off, On]).await
}

pub async fn pause(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.pause, "pause")?;
    check_transitions(context, &[Off, Paused, Paused, On, Paused, Off]).await
}

async fn check_transitions(context: &TestContext<'_>, states: &[Power]) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    for transition in states.windows(2) {
        context
            .set_power(&spec.machine, transition[1])
            .await
            .map_err(|rule_error| add_power_context(transition[0], rule_error))?;
    }
    Ok(())
}

pub async fn delete_bios(context: &TestContext<'_>) -> RuleOutcome {
    delete_in_every_state(context, Firmware::Bios).await
}

pub async fn delete_uefi(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.uefi, "uefi")?;
    delete_in_every_state(context, Firmware::Uefi).await
}

async fn delete_in_every_state(context: &TestContext<'_>, firmware: Firmware) -> RuleOutcome {
    let spec = MachineSpec {
        firmware,
        ..context.build_machine_spec().await?
    };
    // A machine that has run differs from a new one: it has UEFI variables, and a console log.
    let histories: [&[Power]; 4] = [&[Off], &[On], &[On, Off], &[On, Paused]];
    for history in histories
        .into_iter()
        .filter(|history| context.capabilities.pause || !history.contains(&Paused))
    {
        context.create_machine(&spec).await?;
        let mut state = Off;
        for &power in history {
            context.set_power(&spec.machine, power).await?;
            state = power;
        }
        context
            .delete_machine(&spec.machine)
            .await
            .map_err(|rule_error| add_power_context(state, rule_error))?;
    }
    context.delete_machine(&spec.machine).await
}

fn add_power_context(state: Power, rule_error: RuleError) -> RuleError {
    match rule_error {
        RuleError::Failed(error) => error.during(format_args!("with a machine that is {state}")).into(),
        skipped => skipped,
    }
}

/// `observe_cluster` reports the power state of a reachable machine.
pub async fn observed(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.reports_unknown_power, "reports_unknown_power")?;
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    for power in [On, Off] {
        context.set_power(&spec.machine, power).await?;
        let observation = context
            .provider
            .observe_cluster(spec.machine.owner.id)
            .await
            .context("observe_cluster")?;
        let is_listed = observation
            .inventory
            .machines
            .iter()
            .any(|info| info.machine == spec.machine && info.power == power);
        let is_known = observation.unknown_power.is_empty();
        require!(
            is_listed && is_known,
            "observe_cluster must report a machine that is {power}, but returned {observation:?}"
        );
    }
    Ok(())
}
