//! The provider, with the injection point of each fault.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use kprov_core::id::{ClusterId, ImageId, Owner, random};
use kprov_core::provider::*;
use kprov_core::{Error, Provider, Result, async_trait, fs, progress};
use parking_lot::MutexGuard;

use crate::Fault::{self, *};
use crate::state::{HypervisorState, Image, Machine, Network};
use crate::{Memory, Settings};

pub struct Session {
    backend: Memory,
    settings: Settings,
    cache_dir: PathBuf,
}

impl Session {
    pub fn open(backend: Memory, settings: Settings, cache_dir: PathBuf) -> Self {
        backend.lock_state().session_count += 1;
        Self {
            backend,
            settings,
            cache_dir,
        }
    }

    fn has_fault(&self, fault: Fault) -> bool {
        self.backend.has_fault(fault)
    }

    fn lock_state(&self) -> MutexGuard<'_, HypervisorState> {
        self.backend.lock_state()
    }

    /// Fails if the backend has `fault` and `is_triggered` is true.
    fn inject_fault(&self, fault: Fault, is_triggered: bool) -> Result<()> {
        if self.has_fault(fault) && is_triggered {
            Err(Error::failed(format!("{fault:?}")))
        } else {
            Ok(())
        }
    }

    async fn begin_call(&self, method: &str) -> Result<()> {
        self.settings.panic_if_configured(method);
        if self.settings.hang_in == method {
            let _guard = HangingCallGuard::new(&self.backend);
            progress::note("hanging");
            std::future::pending::<()>().await;
        }
        if self.settings.unreachable && self.has_fault(UnreachableIsAbsent) && method == "delete_machine" {
            Ok(())
        } else if self.settings.unreachable || (self.settings.wrong_password && self.has_fault(RetriesPassword)) {
            Err(Error::unavailable("no response")
                .output("connection refused")
                .fix("start the hypervisor"))
        } else if self.settings.wrong_password {
            Err(Error::bad_input("wrong password"))
        } else {
            Ok(())
        }
    }

    fn get_key(&self, machine: &MachineRef) -> String {
        machine
            .name
            .chars()
            .take(if self.has_fault(TruncatesNames) { 62 } else { 63 })
            .collect()
    }

    fn find_owned_machine<'a>(&self, state: &'a mut HypervisorState, machine: &MachineRef) -> Result<&'a mut Machine> {
        let existing = state
            .machines
            .get_mut(&self.get_key(machine))
            .filter(|existing| existing.owner_tag.as_ref() == Some(machine));
        existing.ok_or_else(|| Error::not_found(format!("there is no machine {}", machine.name)))
    }

    fn build_info(&self, existing: &Machine) -> Option<MachineInfo> {
        if existing.is_copy && !self.has_fault(AdoptsCopies) {
            return None;
        }
        Some(MachineInfo {
            machine: existing.owner_tag.clone()?,
            complete: existing.complete || self.has_fault(AlwaysComplete),
            power: existing.power,
            address: None,
            snapshots: existing.snapshots.clone(),
        })
    }

    fn check_image(&self, state: &HypervisorState, image: ImageId) -> Result<()> {
        let is_complete =
            |image: &Image| image.is_complete && image.backing_file.as_ref().is_none_or(|file| file.exists());
        let is_template = image == get_template_id() && !self.has_fault(TemplateUnusable);
        if state.images.get(&image).is_some_and(is_complete) || is_template || self.has_fault(IgnoresAbsentImage) {
            return Ok(());
        }
        Err(Error::not_found("the image is missing or broken"))
    }

    fn inject_power_change(&self, fault: Fault, power: Power) {
        if self.has_fault(fault) {
            for machine in self.lock_state().machines.values_mut() {
                machine.power = power;
            }
        }
    }

    /// The first half of `ensure_machine`.
    fn define_machine(&self, spec: &MachineSpec) -> Result<()> {
        let mut state = self.lock_state();
        let key = self.get_key(&spec.machine);
        self.inject_fault(NoIgnition, matches!(spec.boot, BootData::Ignition { .. }))?;
        self.check_image(&state, spec.image)?;
        if self.find_owned_machine(&mut state, &spec.machine).is_err()
            && (state.machines.contains_key(&key) || state.files.contains(&key))
        {
            return Err(Error::conflict(format!("{key} already exists")));
        }
        if (self.has_fault(LeavesExtraDisks) && !spec.extra_disks_gib.is_empty())
            || (self.has_fault(LeavesUefiVariables) && spec.firmware == Firmware::Uefi)
        {
            state.files.insert(key.clone());
        }
        if self.has_fault(DisksInCache) {
            fs::write_private(&self.cache_dir.join(&key), "")?;
        }
        let owner_tag = if self.has_fault(TagsMachineLate) {
            None
        } else {
            Some(spec.machine.clone())
        };
        state.machines.insert(key, Machine::new(owner_tag, Some(spec.image)));
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.lock_state().session_count -= 1;
        self.settings.panic_if_configured("drop");
    }
}

struct HangingCallGuard<'a>(&'a Memory);

impl<'a> HangingCallGuard<'a> {
    fn new(backend: &'a Memory) -> Self {
        backend.lock_state().hanging_call_count += 1;
        Self(backend)
    }
}

impl Drop for HangingCallGuard<'_> {
    fn drop(&mut self) {
        self.0.lock_state().hanging_call_count -= 1;
    }
}

/// Simulates the hypervisor's latency between the two halves of a call.
async fn simulate_latency() {
    tokio::time::sleep(Duration::from_millis(2)).await;
}

fn get_template_id() -> ImageId {
    ImageId::of(&"template")
}

#[async_trait]
impl Provider for Session {
    fn capabilities(&self) -> Capabilities {
        self.settings.panic_if_configured("capabilities");
        let is_supported = !self.settings.bare;
        Capabilities {
            creates_networks: is_supported,
            uefi: is_supported,
            ignition: is_supported,
            pause: is_supported,
            console: is_supported,
            snapshots: is_supported,
            verifies_snapshots: is_supported,
            restores_disks_only: is_supported,
            reports_unknown_power: is_supported,
            exports_images: is_supported,
            resizes: is_supported,
            ..Default::default()
        }
    }

    async fn describe(&self) -> Result<Hypervisor> {
        simulate_latency().await;
        self.begin_call("describe").await?;
        let state = self.lock_state();
        let ranges = state.networks.values().filter_map(|network| network.spec.cidr);
        Ok(Hypervisor {
            identity: if self.has_fault(IdentityChanges) {
                ClusterId::random().to_string()
            } else {
                "memory".to_owned()
            },
            taken_ranges: ranges.filter(|_| !self.has_fault(HidesRanges)).collect(),
            template: Some(Template {
                image: get_template_id(),
                name: "template".to_owned(),
                bake: false,
            }),
            ..Default::default()
        })
    }

    async fn diagnose(&self, demand: Demand) -> Result<Vec<Finding>> {
        self.begin_call("diagnose").await?;
        tracing::info!(machines = demand.machines, "diagnosing");
        tracing::debug!(target: "some_library", "verbose library event");
        tracing::warn!(target: "some_library", "a library's warning");
        progress::note("checking");
        progress::bytes("memory", 1, Some(2));
        self.inject_power_change(DiagnoseStartsMachines, Power::On);
        Ok(vec![Finding::ok(format!("capacity for {}", demand.machines))])
    }

    async fn inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        self.begin_call("inventory").await?;
        let is_selected =
            |owner: &Owner| cluster.is_none_or(|id| id == owner.id) || self.has_fault(InventoryIgnoresOwner);
        let state = self.lock_state();
        let machines = state.machines.values().filter_map(|machine| self.build_info(machine));
        let networks = state
            .networks
            .values()
            .filter(|network| network.is_tagged)
            .map(|network| NetworkInfo {
                owner: network.spec.owner.clone(),
                ready: network.ready || self.has_fault(AlwaysReady),
                nameservers: Vec::new(),
            });
        Ok(Inventory {
            machines: machines.filter(|info| is_selected(&info.machine.owner)).collect(),
            networks: networks.filter(|info| is_selected(&info.owner)).collect(),
        })
    }

    async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.begin_call("images").await?;
        let state = self.lock_state();
        let listed = state
            .images
            .iter()
            .filter(|(_, image)| image.is_complete || self.has_fault(ListsUnfinishedImage));
        Ok(listed.map(|(&id, _)| ImageInfo { id, bytes: None }).collect())
    }

    async fn ensure_image(&self, image: ImageSpec) -> Result<()> {
        self.begin_call("ensure_image").await?;
        self.inject_fault(RawOnly, image.format != DiskFormat::Raw)?;
        self.lock_state().images.entry(image.id).or_default();
        simulate_latency().await;
        let backing_file = self.has_fault(ImageDependsOnFile).then_some(image.file);
        self.lock_state().images.insert(
            image.id,
            Image {
                is_complete: true,
                backing_file,
                backing_image: None,
            },
        );
        Ok(())
    }

    async fn capture_image(&self, capture: Capture) -> Result<()> {
        self.begin_call("capture_image").await?;
        let mut state = self.lock_state();
        let backing_image = self
            .find_owned_machine(&mut state, &capture.machine)?
            .image
            .filter(|_| self.has_fault(CaptureDependsOnBase));
        state.images.insert(
            capture.image,
            Image {
                is_complete: true,
                backing_file: None,
                backing_image,
            },
        );
        match capture.export_to {
            Some(file) if !self.has_fault(ExportsNothing) => {
                fs::write_private(&file, [&b"QFI\xfb\0\0\0\x03"[..], &[0; 96]].concat())
            }
            _ => Ok(()),
        }
    }

    async fn delete_image(&self, image: ImageId) -> Result<()> {
        self.begin_call("delete_image").await?;
        let mut state = self.lock_state();
        let is_in_use = state.machines.values().any(|machine| machine.image == Some(image))
            || state.images.values().any(|other| other.backing_image == Some(image));
        if is_in_use && !self.has_fault(DeletesImageInUse) {
            return Err(Error::conflict("the image is in use"));
        }
        self.inject_fault(AbsentImageIsAnError, state.images.remove(&image).is_none())
    }

    async fn ensure_network(&self, spec: NetworkSpec) -> Result<NetworkInfo> {
        self.begin_call("ensure_network").await?;
        self.inject_power_change(NetworkRestartsMachines, Power::Off);
        let owner = spec.owner.clone();
        let incomplete_network = Network {
            spec: spec.clone(),
            is_tagged: !self.has_fault(TagsNetworkLate),
            ready: false,
        };
        self.lock_state().networks.entry(owner.id).or_insert(incomplete_network);
        simulate_latency().await;
        self.lock_state().networks.insert(
            owner.id,
            Network {
                spec,
                is_tagged: true,
                ready: true,
            },
        );
        Ok(NetworkInfo {
            owner,
            ready: true,
            nameservers: Vec::new(),
        })
    }

    async fn ensure_machine(&self, spec: MachineSpec) -> Result<MachineInfo> {
        self.begin_call("ensure_machine").await?;
        let existing = self
            .find_owned_machine(&mut self.lock_state(), &spec.machine)
            .ok()
            .and_then(|existing| self.build_info(existing));
        if let Some(info) = existing.filter(|info| info.complete && !self.has_fault(RecreatesMachine)) {
            return Ok(info);
        }
        self.define_machine(&spec)?;
        let stale_machines = self.lock_state().machines.clone();
        simulate_latency().await;
        let mut state = self.lock_state();
        if self.has_fault(LosesConcurrentWrites) {
            state.machines = stale_machines;
        }
        let created = Machine {
            complete: true,
            ..Machine::new(Some(spec.machine.clone()), Some(spec.image))
        };
        let info = self.build_info(&created).expect("the machine has an owner tag");
        state.machines.insert(self.get_key(&spec.machine), created);
        Ok(info)
    }

    async fn set_power(&self, machine: MachineRef, power: Power) -> Result<()> {
        self.begin_call("set_power").await?;
        let was_locked = std::mem::replace(
            &mut self.find_owned_machine(&mut self.lock_state(), &machine)?.is_locked,
            true,
        );
        self.inject_fault(LockOutlivesCall, was_locked)?;
        simulate_latency().await;
        let mut state = self.lock_state();
        let existing = self.find_owned_machine(&mut state, &machine)?.clone();
        self.inject_fault(OnTwiceIsAnError, (existing.power, power) == (Power::On, Power::On))?;
        self.inject_fault(PausesOnlyWhenOn, (existing.power, power) == (Power::Off, Power::Paused))?;
        self.inject_fault(DisksInCache, !self.cache_dir.join(&machine.name).exists())?;
        existing.image.map_or(Ok(()), |image| self.check_image(&state, image))?;
        *self.find_owned_machine(&mut state, &machine)? = Machine {
            power,
            is_locked: false,
            ..existing
        };
        Ok(())
    }

    async fn resize_machine(&self, machine: MachineRef, _: MachineSize) -> Result<()> {
        self.begin_call("resize_machine").await?;
        self.find_owned_machine(&mut self.lock_state(), &machine)?;
        self.inject_fault(CannotResize, true)
    }

    async fn delete_machine(&self, machine: MachineRef) -> Result<()> {
        self.begin_call("delete_machine").await?;
        let key = self.get_key(&machine);
        {
            let mut state = self.lock_state();
            let ignores_owner = |existing: &Machine| {
                self.has_fault(if existing.owner_tag.is_some() {
                    DeletesByName
                } else {
                    DeletesUntagged
                })
            };
            let Some(existing) = state
                .machines
                .get_mut(&key)
                .filter(|existing| existing.owner_tag.as_ref() == Some(&machine) || ignores_owner(existing))
            else {
                return self.inject_fault(AbsentMachineIsAnError, true);
            };
            self.inject_fault(CannotDeleteWhenOff, existing.power == Power::Off)?;
            existing.complete = false;
            if self.has_fault(UntagsBeforeDeleting) {
                existing.owner_tag = None;
            }
        }
        simulate_latency().await;
        let mut state = self.lock_state();
        state.machines.remove(&key);
        if self.has_fault(DeletesForeignDisks) {
            state.foreign.remove(&key);
        }
        Ok(())
    }

    async fn delete_cluster(&self, owner: Owner) -> Result<()> {
        self.begin_call("delete_cluster").await?;
        let mut state = self.lock_state();
        self.inject_fault(AbsentClusterIsAnError, !state.networks.contains_key(&owner.id))?;
        if self.has_fault(EmptiesPool) {
            state.foreign.remove(&owner.id.to_string());
        }
        if !state.foreign.contains(&owner.id.to_string()) {
            state
                .networks
                .retain(|&id, network| id != owner.id || !network.is_tagged);
        }
        if self.has_fault(DeletesByPrefix) {
            state.machines.retain(|name, _| !name.starts_with(&owner.name));
        }
        if self.has_fault(DeleteClusterDeletesImages) {
            state.images.clear();
        }
        Ok(())
    }

    async fn route(&self, port: PortRef) -> Result<Route> {
        self.begin_call("route").await?;
        let address = if self.has_fault(UnstableRoute) {
            Ipv4Addr::from(random::<4>())
        } else {
            port.address
        };
        Ok(Route {
            address: (address, port.port).into(),
            via: None,
        })
    }

    async fn console(&self, machine: MachineRef, max_bytes: u32) -> Result<String> {
        self.begin_call("console").await?;
        self.find_owned_machine(&mut self.lock_state(), &machine)?;
        let log = "No bootable device.";
        if self.has_fault(IgnoresConsoleLimit) {
            return Ok(log.to_owned());
        }
        Ok(log[log.len().saturating_sub(max_bytes as usize)..].to_owned())
    }

    async fn save_snapshot(&self, snapshot: Snapshot, with_memory: bool) -> Result<()> {
        self.begin_call("save_snapshot").await?;
        self.inject_fault(NoMemorySnapshots, with_memory)?;
        let mut state = self.lock_state();
        let names = &mut self.find_owned_machine(&mut state, &snapshot.machine)?.snapshots;
        if !names.contains(&snapshot.name) || self.has_fault(DuplicatesSnapshots) {
            names.push(snapshot.name);
        }
        Ok(())
    }

    async fn restore_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.begin_call("restore_snapshot").await?;
        let exists = self
            .find_owned_machine(&mut self.lock_state(), &snapshot.machine)?
            .snapshots
            .contains(&snapshot.name);
        if exists || self.has_fault(RestoresAbsentSnapshot) {
            Ok(())
        } else {
            Err(Error::not_found("no such snapshot"))
        }
    }

    async fn verify_snapshot(&self, snapshot: Snapshot) -> Result<SnapshotIntegrity> {
        self.begin_call("verify_snapshot").await?;
        let exists = self
            .find_owned_machine(&mut self.lock_state(), &snapshot.machine)?
            .snapshots
            .contains(&snapshot.name);
        if !exists && !self.has_fault(VerifiesAbsentSnapshot) {
            return Err(Error::not_found("no such snapshot"));
        }
        Ok(SnapshotIntegrity::Intact)
    }

    async fn restore_snapshot_disks(&self, snapshot: Snapshot) -> Result<()> {
        self.restore_snapshot(snapshot.clone()).await?;
        let power = if self.has_fault(RestoresDisksWithMemory) {
            Power::On
        } else {
            Power::Off
        };
        self.find_owned_machine(&mut self.lock_state(), &snapshot.machine)?
            .power = power;
        Ok(())
    }

    async fn observe_cluster(&self, cluster: ClusterId) -> Result<Observation> {
        let inventory = self.inventory(Some(cluster)).await?;
        let unknown = inventory
            .machines
            .iter()
            .filter(|info| info.power == Power::Off && self.has_fault(ReportsOffAsUnknown));
        let unknown_power = unknown
            .map(|info| (info.machine.name.clone(), Error::failed("no reply")))
            .collect();
        Ok(Observation {
            inventory,
            unknown_power,
        })
    }

    async fn delete_snapshot(&self, snapshot: Snapshot) -> Result<()> {
        self.begin_call("delete_snapshot").await?;
        if let Ok(machine) = self.find_owned_machine(&mut self.lock_state(), &snapshot.machine) {
            machine.snapshots.retain(|name| *name != snapshot.name);
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.settings.panic_if_configured("close");
        self.inject_power_change(CloseStopsMachines, Power::Off);
        Ok(())
    }
}
