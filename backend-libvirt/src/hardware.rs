//! A machine's virtual hardware, as domain XML.
//!
//! Every file is declared with its path and format, in an element that libvirt labels for AppArmor and SELinux.

use kprov_core::net::Mac;
use kprov_core::provider::{BootData, EMULATED_SMBIOS_FAMILY, Firmware, MachineSpec, select_emulated_cpu_model};
use kprov_core::xml::Element;

use crate::domain;
use crate::names::{self, VolumeRole};
use crate::settings::{Accelerator, Attachment, Settings};
use crate::volume::Backing;

pub const ARCHITECTURE: &str = "x86_64";
pub const MACHINE_TYPE: &str = "q35";
/// A node overflows QEMU's default cache of translated code.
const CODE_CACHE_MIB: u32 = 2047;
/// The slots of the root bus that the chipset, the display and the hot-plug ports leave free.
const FREE_SLOTS: std::ops::RangeInclusive<u8> = 0x03..=0x1d;
/// The last free slot. libvirt assigns slots in ascending order.
const PUBLISHED_NIC_SLOT: u8 = 0x1e;
const HOTPLUG_PORTS: u8 = 2;

impl Accelerator {
    pub fn as_domain_type(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Tcg => "qemu",
        }
    }
}

pub struct Hardware<'a> {
    pub spec: &'a MachineSpec,
    pub settings: &'a Settings,
    pub accelerator: Accelerator,
    pub image: &'a Backing,
    /// Returns the path of one of the machine's volumes.
    pub path: &'a dyn Fn(VolumeRole) -> String,
}

impl Hardware<'_> {
    pub fn build_domain_xml(&self, name: &str) -> Element {
        let machine = &self.spec.machine;
        let mut domain = Element::new("domain")
            .with_attribute("type", self.accelerator.as_domain_type())
            .with_field("name", name)
            .with_field("uuid", machine.uuid())
            .with_field(
                "description",
                format_args!("Part of the kprov cluster {}", machine.owner.name),
            )
            .with_child(domain::build_metadata(machine))
            .with_child(build_memory(self.spec.memory_mib))
            .with_field("vcpu", self.spec.cpus)
            .with_child(self.build_cpu());
        let mut os = self.build_firmware();
        let mut features = self.build_features();
        if self.accelerator == Accelerator::Tcg {
            let family = Element::new("entry")
                .with_attribute("name", "family")
                .with_text(EMULATED_SMBIOS_FAMILY);
            let code_cache = Element::new("tb-cache")
                .with_attribute("unit", "MiB")
                .with_text(CODE_CACHE_MIB);
            domain = domain.with_child(
                Element::new("sysinfo")
                    .with_attribute("type", "smbios")
                    .with_child(Element::new("system").with_child(family)),
            );
            os = os.with_child(Element::new("smbios").with_attribute("mode", "sysinfo"));
            features = features.with_child(Element::new("tcg").with_child(code_cache));
        }
        if matches!(self.spec.boot, BootData::Ignition { .. }) {
            domain = domain.with_child(self.build_ignition_sysinfo());
        }
        let sleep_states =
            ["suspend-to-mem", "suspend-to-disk"].map(|state| Element::new(state).with_attribute("enabled", "no"));
        domain
            .with_children([
                os,
                features,
                Element::new("pm").with_children(sleep_states),
                self.build_devices(),
            ])
            .with_children(self.build_published_port())
    }

    /// Forwards the port through a user-mode NIC. libvirt cannot forward a port into a NAT network, and a forwarding
    /// rule would modify the host's firewall.
    fn build_published_port(&self) -> Option<Element> {
        let (port, mac) = self.spec.links.published_udp?;
        let network = format!("user,id=published,ipv6=off,hostfwd=udp::{port}-:{port}");
        let device =
            format!("virtio-net-pci,netdev=published,romfile=,bus=pcie.0,addr={PUBLISHED_NIC_SLOT:#x},mac={mac}");
        let arguments = ["-netdev", &network, "-device", &device]
            .map(|argument| Element::new("qemu:arg").with_attribute("value", argument));
        Some(
            Element::new("qemu:commandline")
                .with_attribute("xmlns:qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
                .with_children(arguments),
        )
    }

    fn build_cpu(&self) -> Element {
        let emulated_model = select_emulated_cpu_model(self.spec.is_stock_image);
        let model = match self.accelerator {
            Accelerator::Kvm => self.settings.cpu.as_deref(),
            Accelerator::Tcg => self.settings.cpu.as_deref().or(Some(emulated_model)),
        };
        let cpu = match model {
            Some(model) => Element::new("cpu")
                .with_attribute("mode", "custom")
                .with_attribute("check", "none")
                .with_field("model", model),
            None => Element::new("cpu").with_attribute("mode", "host-passthrough"),
        };
        cpu.with_child(build_topology(self.spec.cpus))
    }

    /// Some UEFI firmware needs System Management Mode. With a BIOS, SMM is only overhead.
    fn build_features(&self) -> Element {
        let disable_feature = |feature| Element::new(feature).with_attribute("state", "off");
        let features = Element::new("features").with_children([
            Element::new("acpi"),
            Element::new("apic"),
            disable_feature("vmport"),
        ]);
        match self.spec.firmware {
            Firmware::Bios => features.with_child(disable_feature("smm")),
            Firmware::Uefi => features,
        }
    }

    /// libvirt chooses the UEFI firmware from those that the host describes.
    fn build_firmware(&self) -> Element {
        let disable_feature = |feature: &str| {
            Element::new("feature")
                .with_attribute("name", feature)
                .with_attribute("enabled", "no")
        };
        match self.spec.firmware {
            // The BIOS then reports boot failures on the serial console.
            Firmware::Bios => build_os().with_child(Element::new("bios").with_attribute("useserial", "yes")),
            Firmware::Uefi => build_os().with_attribute("firmware", "efi").with_child(
                Element::new("firmware").with_children(["enrolled-keys", "secure-boot"].map(disable_feature)),
            ),
        }
        .with_child(Element::new("bootmenu").with_attribute("enable", "no"))
    }

    fn build_ignition_sysinfo(&self) -> Element {
        let entry = Element::new("entry")
            .with_attribute("name", "opt/com.coreos/config")
            .with_attribute("file", (self.path)(VolumeRole::Ignition));
        Element::new("sysinfo")
            .with_attribute("type", "fwcfg")
            .with_child(entry)
    }

    fn build_devices(&self) -> Element {
        let rng = Element::new("rng").with_attribute("model", "virtio").with_child(
            Element::new("backend")
                .with_attribute("model", "random")
                .with_text("/dev/urandom"),
        );
        // By default libvirt puts each device behind a separate PCIe root port, and each port slows the boot.
        let mut slots = FREE_SLOTS.map(|slot| build_pci_address(slot, 0));
        let additional_interfaces = self
            .spec
            .links
            .networks
            .iter()
            .map(|(name, mac)| build_interface("network", name, *mac));
        let pci_devices = [self.build_primary_interface(), rng]
            .into_iter()
            .chain(additional_interfaces)
            .chain(self.build_disks())
            .map(|device| device.with_children(slots.next()));
        let hotplug_ports = (0..HOTPLUG_PORTS).map(|function| {
            let address = build_pci_address(0x02, function)
                .with_attribute("multifunction", if function == 0 { "on" } else { "off" });
            let port = Element::new("controller")
                .with_attribute("type", "pci")
                .with_attribute("model", "pcie-root-port");
            port.with_attribute("index", function + 1).with_child(address)
        });
        let log = Element::new("log")
            .with_attribute("file", (self.path)(VolumeRole::Console))
            .with_attribute("append", "on");
        let agent = Element::new("target")
            .with_attribute("type", "virtio")
            .with_attribute("name", "org.qemu.guest_agent.0");
        let devices = build_minimal_devices()
            .with_children(pci_devices)
            .with_children(hotplug_ports)
            .with_child(Element::new("serial").with_attribute("type", "pty").with_child(log))
            // GRUB in Debian's cloud images reboots in a loop without a display adapter.
            .with_child(Element::new("video").with_child(Element::new("model").with_attribute("type", "vga")));
        if self.settings.creates_networks() {
            devices
        } else {
            devices.with_child(Element::new("channel").with_attribute("type", "unix").with_child(agent))
        }
    }

    fn build_primary_interface(&self) -> Element {
        let (kind, name) = match &self.settings.attachment {
            Attachment::Managed(_) => ("network", &names::format_cluster_name(&self.spec.machine.owner)),
            Attachment::Network(name) => ("network", name),
            Attachment::Bridge(name) => ("bridge", name),
        };
        build_interface(kind, name, self.spec.mac)
    }

    /// The system disk, the extra disks, and last the seed.
    fn build_disks(&self) -> Vec<Element> {
        let build_disk = |index: usize, role: VolumeRole, driver: Element| {
            Element::new("disk")
                .with_attribute("type", "file")
                .with_attribute("device", "disk")
                .with_children([
                    // The host's page cache is used, and a guest's flush reaches the host's disk.
                    driver
                        .with_attribute("name", "qemu")
                        .with_attribute("cache", "writeback"),
                    Element::new("serial").with_text(if role == VolumeRole::Seed {
                        "seed".to_owned()
                    } else {
                        format!("disk{index}")
                    }),
                    Element::new("source").with_attribute("file", (self.path)(role)),
                    Element::new("target")
                        .with_attribute("dev", format_args!("vd{}", format_disk_suffix(index)))
                        .with_attribute("bus", "virtio"),
                ])
        };
        let build_qcow2_disk = |index: usize| {
            build_disk(
                index,
                VolumeRole::Disk(index),
                Element::new("driver")
                    .with_attribute("type", "qcow2")
                    .with_attribute("discard", "unmap"),
            )
        };
        let image = Element::new("backingStore")
            .with_attribute("type", "file")
            .with_children([
                Element::new("format").with_attribute("type", &self.image.format),
                Element::new("source").with_attribute("file", &self.image.path),
                // The chain ends here, whatever the image's header says.
                Element::new("backingStore"),
            ]);
        let mut disks = vec![
            build_qcow2_disk(0)
                .with_child(image)
                .with_child(Element::new("boot").with_attribute("order", 1)),
        ];
        disks.extend((1..=self.spec.extra_disks_gib.len()).map(build_qcow2_disk));
        if matches!(self.spec.boot, BootData::CloudInit(_)) {
            disks.push(
                build_disk(
                    disks.len(),
                    VolumeRole::Seed,
                    Element::new("driver").with_attribute("type", "raw"),
                )
                .with_child(Element::new("readonly")),
            );
        }
        disks
    }
}

fn build_interface(kind: &'static str, name: &str, mac: Mac) -> Element {
    Element::new("interface").with_attribute("type", kind).with_children([
        Element::new("source").with_attribute(kind, name),
        Element::new("mac").with_attribute("address", mac),
        Element::new("model").with_attribute("type", "virtio"),
        Element::new("driver").with_attribute("rx_queue_size", 1024),
        // No machine boots from the network, so the firmware need not load an option ROM.
        Element::new("rom").with_attribute("enabled", "no"),
    ])
}

pub fn build_os() -> Element {
    Element::new("os").with_child(
        Element::new("type")
            .with_attribute("arch", ARCHITECTURE)
            .with_attribute("machine", MACHINE_TYPE)
            .with_text("hvm"),
    )
}

/// Disables the devices that libvirt adds by default.
pub fn build_minimal_devices() -> Element {
    Element::new("devices").with_children(
        [
            Element::new("controller").with_attribute("type", "usb"),
            Element::new("memballoon"),
        ]
        .map(|device| device.with_attribute("model", "none")),
    )
}

fn build_pci_address(slot: u8, function: u8) -> Element {
    Element::new("address")
        .with_attribute("type", "pci")
        .with_attribute("bus", 0)
        .with_attribute("slot", slot)
        .with_attribute("function", function)
}

/// Formats the suffix of a disk's target name: `a` to `z`, then `aa`.
fn format_disk_suffix(index: usize) -> String {
    let prefix = (index / 26).checked_sub(1).map(format_disk_suffix).unwrap_or_default();
    format!("{prefix}{}", char::from(b'a' + (index % 26) as u8))
}

pub fn build_memory(memory_mib: u64) -> Element {
    Element::new("memory")
        .with_attribute("unit", "MiB")
        .with_text(memory_mib)
}

pub fn build_topology(cpu_count: u32) -> Element {
    Element::new("topology")
        .with_attribute("sockets", 1)
        .with_attribute("cores", cpu_count)
        .with_attribute("threads", 1)
}
