//! A real guest for each VM that vcsim has powered on, on a bridge with DHCP.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Child;

use kprov_core::provider::EMULATED_SMBIOS_FAMILY;
use kprov_test_harness::{CommandOutput, Netns, build_tool_command, run};
use serde_json::Value;

use crate::VCenter;
use crate::faults::find_between;

/// Where the built-in image has its root file system.
const ROOT_OFFSET: u64 = 10 << 20;

/// The QEMU guests of one vCenter. Use it only on a thread inside the network namespace.
#[derive(Debug)]
pub struct Guests<'a> {
    vcenter: &'a VCenter,
    netns: &'a Netns,
    /// The QEMU process of each VM id, with the address last reported to vcsim.
    running: HashMap<String, (Child, String)>,
    /// The name of every VM ever listed, by id.
    names: HashMap<String, String>,
}

impl<'a> Guests<'a> {
    /// Creates the bridge and starts its DHCP server in `netns`.
    pub fn new(vcenter: &'a VCenter, netns: &'a Netns) -> Self {
        let script = include_str!("../scripts/start-network.sh");
        run(netns
            .command("sh")
            .args(["-c", script, "start-network"])
            .arg(vcenter.file("leases")));
        Self {
            vcenter,
            netns,
            running: HashMap::new(),
            names: HashMap::new(),
        }
    }

    /// Starts and stops guests to match vcsim, and reports their addresses and power-offs to vcsim.
    pub fn reconcile(&mut self) {
        // govc fails if a VM is deleted concurrently.
        let output = CommandOutput::of(&mut self.vcenter.govc_command(&["vm.info", "-json", "*"]));
        let Ok(listing) = serde_json::from_str::<Value>(&output.stdout) else {
            return;
        };
        let entries = listing["VirtualMachines"].as_array().into_iter().flatten();
        let mut vms: HashMap<String, &Value> = entries.map(|vm| (get_string(&vm["Self"]["Value"]), vm)).collect();
        self.names
            .extend(vms.iter().map(|(id, vm)| (id.clone(), get_string(&vm["Name"]))));
        vms.retain(|_, vm| vm["Runtime"]["PowerState"] == "poweredOn");
        for (_, (qemu, _)) in self.running.extract_if(|id, _| !vms.contains_key(id)) {
            kill_guest(qemu);
        }

        let leases = std::fs::read_to_string(self.vcenter.file("leases")).unwrap_or_default();
        for (id, vm) in vms {
            let name = get_string(&vm["Name"]);
            let Some((qemu, reported_address)) = self.running.get_mut(&id) else {
                self.running
                    .insert(id.clone(), (self.boot_guest(&id, vm), String::new()));
                continue;
            };
            if qemu.try_wait().expect("QEMU is a child process").is_some() {
                self.vcenter.govc(&["vm.power", "-off", &name]);
            } else if let Some(address) =
                find_between(&leases, &format!(" {} ", get_mac(vm)), " ").filter(|address| address != reported_address)
            {
                self.vcenter.govc(&[
                    "vm.change",
                    "-vm",
                    &name,
                    "-e",
                    &format!("SET.guest.ipAddress={address}"),
                ]);
                *reported_address = address.to_owned();
            }
        }
    }

    /// A clone's disk is an overlay on its source's. Any other VM's is the one that was uploaded.
    fn ensure_disk(&self, name: &str) -> PathBuf {
        let file = self.vcenter.file(&format!("{name}.qcow2"));
        if file.exists() {
            return file;
        }
        let is_clone_request =
            |(method, body): &&(String, String)| method == "CloneVM_Task" && body.contains(&format!("<name>{name}<"));
        let clone_request = self
            .vcenter
            .lock_faults()
            .requests
            .iter()
            .find(is_clone_request)
            .cloned();
        let (backing, format) = match clone_request
            .as_ref()
            .and_then(|(_, body)| find_between(body, r#"<_this type="VirtualMachine">"#, "<"))
        {
            Some(source) => (self.ensure_disk(&self.names[source]), "qcow2"),
            None => (self.convert_uploaded_disk(), "raw"),
        };
        run(build_tool_command("qemu-img")
            .args(["create", "-f", "qcow2", "-F", format, "-b"])
            .args([&backing, &file]));
        file
    }

    fn convert_uploaded_disk(&self) -> PathBuf {
        let raw = self.vcenter.file("upload.raw");
        run(build_tool_command("qemu-img")
            .args(["convert", "-f", "vmdk", "-O", "raw"])
            .args([&self.vcenter.file("upload.vmdk"), &raw]));
        let fake_rpctool = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rpctool.sh");
        for command in [
            "rm /usr/bin/vmware-rpctool".to_owned(),
            format!("write {fake_rpctool} /usr/bin/vmware-rpctool"),
        ] {
            run(build_tool_command("debugfs").args([
                "-w",
                "-R",
                &command,
                &format!("{}?offset={ROOT_OFFSET}", raw.display()),
            ]));
        }
        raw
    }

    fn boot_guest(&self, id: &str, vm: &Value) -> Child {
        let name = get_string(&vm["Name"]);
        let config = &vm["Config"];
        let disk = self.ensure_disk(&name);
        let guestinfo = self.vcenter.file(&format!("{name}.guestinfo"));
        let capacity = list_devices(vm)
            .find_map(|device| device["CapacityInKB"].as_u64())
            .expect("the VM has a disk");
        run(build_tool_command("qemu-img")
            .arg("resize")
            .arg(&disk)
            .arg(format!("{capacity}K")));
        let options: HashMap<String, String> = config["ExtraConfig"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|option| (get_string(&option["Key"]), get_string(&option["Value"])))
            .collect();
        let lines: String = options
            .iter()
            .filter(|(key, _)| key.starts_with("guestinfo."))
            .map(|(key, value)| format!("{key} {value}\n"))
            .collect();
        std::fs::write(&guestinfo, lines).expect("the temporary directory is writable");
        self.netns.sh(&format!(
            "ip link show {id} || ip tuntap add {id} mode tap; ip link set {id} master br0 up"
        ));

        // Without the CPUID hypervisor bit, systemd detects the hypervisor from SMBIOS.
        let options = format!(
            "-nodefaults -display none -machine q35,vmport=off -accel tcg,thread=multi \
             -cpu Nehalem,hypervisor=off -smp {} -m {} -uuid {} \
             -smbios type=1,manufacturer=VMware,product=VMware7,family={EMULATED_SMBIOS_FAMILY} \
             -device virtio-rng-pci \
             -drive id=root,if=none,cache=unsafe,file={} -device pvscsi -device scsi-hd,drive=root,bootindex=0 \
             -drive if=virtio,format=raw,readonly=on,file={} -serial file:{} \
             -netdev tap,id=lan,ifname={id},script=no,downscript=no -device vmxnet3,netdev=lan,mac={}",
            config["Hardware"]["NumCPU"],
            config["Hardware"]["MemoryMB"],
            get_string(&config["Uuid"]),
            disk.display(),
            guestinfo.display(),
            self.vcenter.file(&format!("{name}.console")).display(),
            get_mac(vm),
        );
        build_tool_command("qemu-system-x86_64")
            .args(options.split_whitespace())
            .spawn()
            .expect("QEMU starts")
    }
}

impl Drop for Guests<'_> {
    fn drop(&mut self) {
        for (_, (qemu, _)) in self.running.drain() {
            kill_guest(qemu);
        }
    }
}

fn kill_guest(mut qemu: Child) {
    qemu.kill().and_then(|()| qemu.wait()).ok();
}

fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Returns the virtual devices of a VM in govc's JSON.
pub fn list_devices(vm: &Value) -> impl Iterator<Item = &Value> {
    vm["Config"]["Hardware"]["Device"].as_array().into_iter().flatten()
}

fn get_mac(vm: &Value) -> &str {
    list_devices(vm)
        .find_map(|device| device["MacAddress"].as_str())
        .expect("the VM has a NIC")
}
