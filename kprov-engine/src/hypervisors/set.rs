//! The current view of a cluster's machines and networks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};

use kprov_core::id::Owner;
use kprov_core::provider::{Hypervisor, MachineInfo, MachineRef, NetworkInfo, NetworkSpec, Observation, Power};
use kprov_core::{Error, ErrorKind, Provider, Result};
use kprov_model::layout::Machine;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use tokio::time::Instant;

use super::observation::{Observations, observe_cluster};

const CONSOLE_TAIL_BYTES: u32 = 8192;

/// A machine's observed power state. It serializes as `on`, `paused`, `off`, `absent` or `unknown`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    /// What the hypervisor reports.
    Known(Power),
    /// The machine does not exist.
    Absent,
    /// The hypervisor cannot tell, so the machine may be running.
    Unknown,
}

impl PowerState {
    /// Returns whether the machine is on or paused, or might be.
    pub fn may_be_running(self) -> bool {
        !matches!(self, Self::Absent | Self::Known(Power::Off))
    }
}

impl Serialize for PowerState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Display for PowerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(power) => power.fmt(f),
            Self::Absent => f.write_str("absent"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

#[derive(Clone)]
pub struct ObservedMachine {
    pub hypervisor: String,
    pub info: MachineInfo,
    is_power_unknown: bool,
}

/// A hypervisor's latest response, which concurrent waits share.
struct PollResult {
    requested_at: Instant,
    observation: Observation,
}

/// The hypervisors of one cluster. It starts from the initial observations, and tracks each change since.
pub struct HypervisorSet {
    owner: Owner,
    initial: Observations,
    unrecorded_machines: BTreeSet<String>,
    machines: Mutex<BTreeMap<String, ObservedMachine>>,
    networks: Mutex<HashMap<String, NetworkInfo>>,
    polls: HashMap<String, tokio::sync::Mutex<PollResult>>,
}

impl HypervisorSet {
    /// `is_recorded` returns whether the state has the SSH keys of the machine with that name.
    pub fn new(owner: Owner, initial: Observations, is_recorded: impl Fn(&str) -> bool) -> Self {
        let mut machines = BTreeMap::new();
        let mut unrecorded_machines = BTreeSet::new();
        let mut networks = HashMap::new();
        let mut polls = HashMap::new();
        for (hypervisor, observed) in &initial {
            for mut info in observed.inventory.machines.iter().cloned() {
                let name = info.machine.name.clone();
                if !is_recorded(&name) {
                    // Nothing can log in to the machine, so it has to be created again.
                    info.complete = false;
                    unrecorded_machines.insert(name.clone());
                }
                let is_power_unknown = observed.unknown_power.contains_key(&name);
                machines.insert(
                    name,
                    ObservedMachine {
                        hypervisor: hypervisor.clone(),
                        info,
                        is_power_unknown,
                    },
                );
            }
            if let Some(network) = observed.inventory.networks.first() {
                networks.insert(hypervisor.clone(), network.clone());
            }
            let observation = Observation {
                inventory: observed.inventory.clone(),
                unknown_power: observed.unknown_power.clone(),
            };
            polls.insert(
                hypervisor.clone(),
                PollResult {
                    requested_at: Instant::now(),
                    observation,
                }
                .into(),
            );
        }
        Self {
            owner,
            initial,
            unrecorded_machines,
            machines: machines.into(),
            networks: networks.into(),
            polls,
        }
    }

    pub fn get_owner(&self) -> &Owner {
        &self.owner
    }

    pub fn get_initial_observations(&self) -> &Observations {
        &self.initial
    }

    pub fn get_provider(&self, hypervisor: &str) -> &dyn Provider {
        self.initial[hypervisor].provider.as_ref()
    }

    /// Fails if the hypervisor did not respond.
    pub fn get_description(&self, hypervisor: &str) -> Result<&Hypervisor> {
        self.initial[hypervisor].description.as_ref().map_err(Error::clone)
    }

    pub fn get_machine_ref(&self, name: &str) -> MachineRef {
        MachineRef {
            owner: self.owner.clone(),
            name: name.to_owned(),
        }
    }

    pub fn find_machine(&self, name: &str) -> Option<ObservedMachine> {
        self.machines.lock().get(name).cloned()
    }

    /// Returns every machine that carries the cluster's id, by name.
    pub fn list_machines(&self) -> BTreeMap<String, ObservedMachine> {
        self.machines.lock().clone()
    }

    /// Returns whether the machine exists, and its creation has completed.
    pub fn is_created(&self, name: &str) -> bool {
        self.machines
            .lock()
            .get(name)
            .is_some_and(|machine| machine.info.complete)
    }

    /// Returns whether the machine carried the cluster's id when the command began, but is newer than the state.
    pub fn is_unrecorded(&self, name: &str) -> bool {
        self.unrecorded_machines.contains(name)
    }

    pub fn get_power(&self, name: &str) -> PowerState {
        match self.machines.lock().get(name) {
            None => PowerState::Absent,
            Some(machine) if machine.is_power_unknown => PowerState::Unknown,
            Some(machine) => PowerState::Known(machine.info.power),
        }
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.get_power(name) == PowerState::Known(Power::On)
    }

    /// Returns an error for each hypervisor that did not respond, and for each machine whose power state was unknown.
    pub fn list_observation_errors(&self) -> Vec<Error> {
        let mut errors = Vec::new();
        for observed in self.initial.values() {
            if let Err(error) = &observed.description {
                errors.push(error.clone());
            }
            errors.extend(
                observed
                    .unknown_power
                    .iter()
                    .map(|(name, cause)| describe_unknown_power(name, cause)),
            );
        }
        errors
    }

    /// Fails unless every hypervisor responded with the power state of each machine.
    pub fn require_known_power(&self) -> Result<()> {
        self.list_observation_errors().into_iter().next().map_or(Ok(()), Err)
    }

    pub fn record_machine(&self, hypervisor: &str, info: MachineInfo) {
        let name = info.machine.name.clone();
        self.machines.lock().insert(
            name,
            ObservedMachine {
                hypervisor: hypervisor.to_owned(),
                info,
                is_power_unknown: false,
            },
        );
    }

    /// Returns what the hypervisor reports for `machine`, from a request that was sent after `since`.
    pub async fn poll_machine(&self, machine: &Machine, since: Instant) -> Result<Option<MachineInfo>> {
        let mut latest = self.polls[&machine.hypervisor].lock().await;
        if latest.requested_at <= since {
            let requested_at = Instant::now();
            let observation = observe_cluster(self.get_provider(&machine.hypervisor), self.owner.id).await?;
            *latest = PollResult {
                requested_at,
                observation,
            };
        }
        if let Some(cause) = latest.observation.unknown_power.get(&machine.name) {
            // Callers poll, and a machine under load may respond next time.
            return Err(describe_unknown_power(&machine.name, cause).with_kind(ErrorKind::Unavailable));
        }
        let info = latest
            .observation
            .inventory
            .machines
            .iter()
            .find(|info| info.machine.name == machine.name);
        if let Some(info) = info {
            self.record_machine(&machine.hypervisor, info.clone());
        }
        Ok(info.cloned())
    }

    pub async fn set_power(&self, machine: &Machine, power: Power) -> Result<()> {
        self.get_provider(&machine.hypervisor)
            .set_power(self.get_machine_ref(&machine.name), power)
            .await?;
        if let Some(observed) = self.find_machine(&machine.name) {
            self.record_machine(&machine.hypervisor, MachineInfo { power, ..observed.info });
        }
        Ok(())
    }

    /// Deletes a machine from the hypervisor on which it was observed.
    pub async fn delete_machine(&self, name: &str) -> Result<()> {
        if let Some(machine) = self.find_machine(name) {
            self.get_provider(&machine.hypervisor)
                .delete_machine(self.get_machine_ref(name))
                .await?;
            self.machines.lock().remove(name);
        }
        Ok(())
    }

    pub fn find_network(&self, hypervisor: &str) -> Option<NetworkInfo> {
        self.networks.lock().get(hypervisor).cloned()
    }

    pub fn is_network_ready(&self, hypervisor: &str) -> bool {
        self.networks
            .lock()
            .get(hypervisor)
            .is_some_and(|network| network.ready)
    }

    pub async fn ensure_network(&self, hypervisor: &str, spec: NetworkSpec) -> Result<()> {
        let network = self.get_provider(hypervisor).ensure_network(spec).await?;
        self.networks.lock().insert(hypervisor.to_owned(), network);
        Ok(())
    }

    /// Adds the end of the console of the machine `name` to an error that has no output.
    pub async fn attach_console(&self, name: &str, error: Error) -> Error {
        let Some(machine) = self.find_machine(name).filter(|_| error.output.is_none()) else {
            return error;
        };
        let provider = self.initial[&machine.hypervisor].provider.without_retries();
        error.output(
            &provider
                .console(self.get_machine_ref(name), CONSOLE_TAIL_BYTES)
                .await
                .unwrap_or_default(),
        )
    }
}

fn describe_unknown_power(machine: &str, cause: &Error) -> Error {
    cause.clone().during(format!("the power state of {machine} is unknown"))
}
