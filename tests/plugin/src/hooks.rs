//! The conformance kit's direct access to the hypervisor's state.

use kprov_core::conformance::{Decoy, Hooks};
use kprov_core::id::Owner;
use kprov_core::provider::MachineRef;
use kprov_core::{Error, Result, async_trait};

use crate::Memory;
use crate::state::Machine;

fn get_decoy_name(decoy: &Decoy) -> String {
    match decoy {
        Decoy::Machine(machine) | Decoy::Disk(machine) => machine.name.clone(),
        Decoy::Copy(machine) => format!("copy-of-{}", machine.owner.id),
        Decoy::Tenant(owner) => owner.id.to_string(),
    }
}

#[async_trait]
impl Hooks for Memory {
    async fn plant(&self, decoy: &Decoy) -> Result<()> {
        let mut state = self.lock_state();
        let machine = match decoy {
            Decoy::Machine(_) => Machine::new(None, None),
            Decoy::Copy(original) => Machine {
                is_copy: true,
                ..Machine::new(Some(original.clone()), None)
            },
            Decoy::Disk(_) | Decoy::Tenant(_) => {
                state.foreign.insert(get_decoy_name(decoy));
                return Ok(());
            }
        };
        state.machines.insert(get_decoy_name(decoy), machine);
        Ok(())
    }

    async fn uproot(&self, decoy: &Decoy) -> Result<()> {
        let existed = match decoy {
            Decoy::Machine(_) | Decoy::Copy(_) => self.lock_state().machines.remove(&get_decoy_name(decoy)).is_some(),
            Decoy::Disk(_) | Decoy::Tenant(_) => self.lock_state().foreign.remove(&get_decoy_name(decoy)),
        };
        if !existed {
            return Err(Error::not_found(format!("{decoy:?} does not exist")));
        }
        Ok(())
    }

    async fn half_make_machine(&self, machine: &MachineRef) -> Result<()> {
        self.lock_state()
            .machines
            .get_mut(&machine.name)
            .expect("the kit has created the machine")
            .complete = false;
        Ok(())
    }

    async fn half_make_network(&self, owner: &Owner) -> Result<()> {
        self.lock_state()
            .networks
            .get_mut(&owner.id)
            .expect("the kit has created the network")
            .ready = false;
        Ok(())
    }

    async fn leftovers(&self, owner: &Owner) -> Result<Vec<String>> {
        let mut leftovers = Vec::new();
        if self.lock_state().networks.contains_key(&owner.id) {
            leftovers.push("a network".to_owned());
        }
        Ok(leftovers)
    }
}
