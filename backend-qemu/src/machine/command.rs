//! Builds the QEMU command line for a machine's hardware.

use std::path::Path;

use kprov_core::provider::{EMULATED_SMBIOS_FAMILY, select_emulated_cpu_model};

use super::files::{CONSOLE_FILE, IGNITION_FILE, SEED_FILE, UEFI_VARIABLES_FILE};
use super::{Machine, MachineRecord};
use crate::options::{Arguments, Options};
use crate::settings::{Accelerator, Settings};

// Every device has a fixed PCI slot, so that its name in the guest never changes.
const NIC_SLOT: usize = 1;
const RNG_SLOT: usize = 2;
const VGA_SLOT: usize = 3;
const FIRST_DISK_SLOT: usize = 4;
/// The last free slot, so that the seed disk comes after every other disk.
const SEED_SLOT: usize = 30;
pub const MAX_DISKS: usize = SEED_SLOT - FIRST_DISK_SLOT;

fn build_pci_options(device: &'static str, slot: usize) -> Options {
    Options::new(device).with("addr", format_args!("{slot:#x}"))
}

fn build_drive_options(fixed_options: &'static str, file: &Path) -> Options {
    // With `auto-read-only`, a save reopens the file by its path, which a rename of the data directory invalidates.
    Options::new(fixed_options)
        .with("auto-read-only", "off")
        .with("file", file.display())
}

impl Machine {
    pub(super) fn build_arguments(
        &self,
        record: &MachineRecord,
        settings: &Settings,
        accelerator: Accelerator,
    ) -> Arguments {
        let mut arguments = Arguments::without_defaults();
        arguments
            .add("-name", Options::default().with("guest", self.name()))
            .add_verbatim("-uuid", self.reference.uuid());
        add_cpu(&mut arguments, record, settings, accelerator);
        arguments
            .add_verbatim("-smp", record.cpus)
            .add_verbatim("-m", format_args!("{}M", record.memory_mib));
        self.add_board(&mut arguments, record, settings);
        self.add_storage(&mut arguments, record);

        let console =
            Options::new("file,id=console,append=on").with("path", self.directory.join(CONSOLE_FILE).display());
        let nic = build_pci_options("virtio-net-pci,netdev=lan,romfile=,rx_queue_size=1024", NIC_SLOT)
            .with("mac", record.mac);
        arguments.add("-chardev", console).add("-serial", "chardev:console");
        arguments
            .add("-device", nic)
            .add("-device", build_pci_options("virtio-rng-pci", RNG_SLOT));
        arguments
    }

    /// Adds a q35 board without the devices that firmware and kernel would spend time probing.
    fn add_board(&self, arguments: &mut Arguments, record: &MachineRecord, settings: &Settings) {
        // With `graphics=off` the BIOS writes to the serial console, including the reason that a disk does not boot.
        let board = Options::new("sata=off,smbus=off,usb=off,vmport=off,smm=off")
            .with("type", record.machine_type.as_deref().unwrap_or("q35"));
        arguments.add(
            "-machine",
            board.with("graphics", if settings.vga { "on" } else { "off" }),
        );
        arguments
            .add("-boot", "menu=off,strict=on")
            .add("-global", "apic-common.vapic=off");
        arguments
            .add("-global", "ICH9-LPC.disable_s3=1")
            .add("-global", "ICH9-LPC.disable_s4=1");
        // The GRUB of Debian's cloud images reboots in a loop without a display adapter.
        if settings.vga || record.is_stock_image {
            arguments.add("-device", build_pci_options("VGA", VGA_SLOT));
        }
        if let Some(uefi) = &record.uefi {
            let code = build_drive_options("if=pflash,unit=0,readonly=on", &uefi.executable.filename);
            let variables = build_drive_options("if=pflash,unit=1", &self.directory.join(UEFI_VARIABLES_FILE));
            arguments.add("-drive", code.with("format", &uefi.executable.format));
            arguments.add("-drive", variables.with("format", &uefi.nvram_template.format));
        }
    }

    fn add_storage(&self, arguments: &mut Arguments, record: &MachineRecord) {
        for index in 0..record.disk_count {
            let id = format!("disk{index}");
            let file = build_drive_options(
                "if=none,format=qcow2,cache=writeback,discard=unmap",
                &self.get_disk_path(index),
            )
            .with("id", &id);
            let mut device = build_pci_options("virtio-blk-pci", FIRST_DISK_SLOT + index)
                .with("drive", &id)
                .with("serial", &id);
            if index == 0 {
                device = device.with("bootindex", 1);
            }
            arguments.add("-drive", file).add("-device", device);
        }
        if record.ignition {
            let config =
                Options::new("name=opt/com.coreos/config").with("file", self.directory.join(IGNITION_FILE).display());
            arguments.add("-fw_cfg", config);
        } else {
            arguments.add(
                "-drive",
                build_drive_options(
                    "if=none,id=seed,format=raw,readonly=on",
                    &self.directory.join(SEED_FILE),
                ),
            );
            arguments.add(
                "-device",
                build_pci_options("virtio-blk-pci,drive=seed,serial=seed", SEED_SLOT),
            );
        }
    }
}

fn add_cpu(arguments: &mut Arguments, record: &MachineRecord, settings: &Settings, accelerator: Accelerator) {
    let default_cpu = match accelerator {
        Accelerator::Kvm => {
            arguments.add("-accel", "kvm");
            "host"
        }
        Accelerator::Tcg => {
            // Kubernetes overflows the default translation cache.
            arguments.add("-accel", "tcg,thread=multi,tb-size=2047");
            arguments.add("-smbios", Options::new("type=1").with("family", EMULATED_SMBIOS_FAMILY));
            select_emulated_cpu_model(record.is_stock_image)
        }
    };
    arguments.add_verbatim("-cpu", settings.cpu.as_deref().unwrap_or(default_cpu));
}
