//! The names of networks, pools and volumes. They have no metadata, so the name is the owner tag.
//!
//! A name is recognized only if it is exactly what these functions produce: `NAME.bak` is a foreign copy.

use std::fmt::{self, Display};

use kprov_core::id::{ClusterId, ImageId, Owner, random, sha256};
use kprov_core::provider::MachineRef;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const CONSOLES_SUFFIX: &str = ".consoles";
const IMAGE_PREFIX: &str = "kprov-image-";

fn encode_name(name: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    utf8_percent_encode(name, RESERVED)
}

fn decode_name(name: &str) -> Option<String> {
    Some(percent_decode_str(name).decode_utf8().ok()?.into_owned())
}

/// The name of a cluster's network and of its disk pool.
pub fn format_cluster_name(owner: &Owner) -> String {
    format!("kprov-{}-{}", encode_name(&owner.name), owner.id)
}

pub fn format_consoles_pool_name(owner: &Owner) -> String {
    format_cluster_name(owner) + CONSOLES_SUFFIX
}

/// Parses the owner from the name of a network or pool.
pub fn parse_owner(name: &str) -> Option<Owner> {
    let base_name = name.trim_suffix(CONSOLES_SUFFIX);
    let (name, id) = base_name.strip_prefix("kprov-")?.rsplit_once('-')?;
    Some(Owner {
        id: id.parse().ok()?,
        name: decode_name(name)?,
    })
    .filter(|owner| format_cluster_name(owner) == base_name)
}

/// The name has the kernel's maximum of 15 bytes.
pub fn format_bridge_name(cluster: ClusterId) -> String {
    format!("kprov{:.10}", cluster.to_string())
}

/// The name of a cluster's nwfilter for the libvirt network `network`.
pub fn format_filter_name(cluster: ClusterId, network: &str) -> String {
    format!("kprov-{cluster}-{:.8}", sha256(network))
}

pub fn is_filter_of(name: &str, cluster: ClusterId) -> bool {
    let digest = name.strip_prefix(&format!("kprov-{cluster}-"));
    digest.is_some_and(|digest| digest.len() == 8 && digest.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Each `pool_dir` has a separate image pool, since the directories may be on different file systems.
pub fn format_images_pool_name(pool_dir: Option<&str>) -> String {
    pool_dir.map_or_else(
        || "kprov-images".to_owned(),
        |dir| format!("kprov-images-{:.8}", sha256(dir)),
    )
}

/// One of a machine's volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeRole {
    Disk(usize),
    Seed,
    Ignition,
    Console,
    /// A console log that virtlogd has rotated.
    RotatedConsole(u32),
}

impl VolumeRole {
    pub fn format_volume_name(self, machine: &MachineRef) -> String {
        self.format_name(machine.owner.id, &machine.name)
    }

    fn format_name(self, cluster: ClusterId, machine: &str) -> String {
        format!("kprov-{cluster}.{}.{self}", encode_name(machine))
    }

    fn parse(text: &str) -> Option<Self> {
        let disk = || text.strip_circumfix("disk", ".qcow2")?.parse().ok().map(Self::Disk);
        let old_console = || {
            text.strip_prefix("console.log.")?
                .parse()
                .ok()
                .map(Self::RotatedConsole)
        };
        let single = [Self::Seed, Self::Ignition, Self::Console]
            .into_iter()
            .find(|role| role.to_string() == text);
        single.or_else(disk).or_else(old_console)
    }
}

impl Display for VolumeRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(index) => write!(f, "disk{index}.qcow2"),
            Self::Seed => f.write_str("seed.iso"),
            Self::Ignition => f.write_str("config.ign"),
            Self::Console => f.write_str("console.log"),
            Self::RotatedConsole(age) => write!(f, "console.log.{age}"),
        }
    }
}

/// Parses the cluster id and the machine name from a volume name.
pub fn parse_volume_name(volume: &str) -> Option<(ClusterId, String)> {
    let (id, rest) = volume.strip_prefix("kprov-")?.split_once('.')?;
    let (machine, role) = rest.split_once('.')?;
    let id = id.parse().ok()?;
    let machine = decode_name(machine)?;
    if VolumeRole::parse(role)?.format_name(id, &machine) == volume {
        Some((id, machine))
    } else {
        None
    }
}

/// The prefix marks kprov's snapshots, and stops `qemu-img` from reading a name such as `1` as a snapshot id.
pub fn format_snapshot_name(name: &str) -> String {
    format!("kprov-{}", encode_name(name))
}

pub fn parse_snapshot_name(prefixed_name: &str) -> Option<String> {
    decode_name(prefixed_name.strip_prefix("kprov-")?).filter(|name| format_snapshot_name(name) == prefixed_name)
}

pub fn format_image_link_name(image: ImageId) -> String {
    format!("{IMAGE_PREFIX}{image}.link")
}

pub fn parse_image_link_name(volume: &str) -> Option<ImageId> {
    volume.strip_circumfix(IMAGE_PREFIX, ".link")?.parse().ok()
}

/// Returns a different name on each call.
pub fn generate_image_data_name(image: ImageId) -> String {
    format!("{IMAGE_PREFIX}{image}.{:08x}.img", u32::from_ne_bytes(random()))
}

pub fn parse_image_data_name(volume: &str) -> Option<ImageId> {
    let (image, attempt) = volume.strip_circumfix(IMAGE_PREFIX, ".img")?.split_once('.')?;
    image
        .parse()
        .ok()
        .filter(|_| attempt.len() == 8 && u32::from_str_radix(attempt, 16).is_ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::build_proptest_config())]

        #[test]
        fn names_are_ascii_and_round_trip(name in r"(\PC|[./%\n-]|\.consoles){0,12}", disk in 0..99_usize) {
            let owner = Owner { id: ClusterId::random(), name: name.clone() };
            let machine = MachineRef { owner: owner.clone(), name: name.clone() };
            let volume = VolumeRole::Disk(disk).format_volume_name(&machine);
            prop_assert!(volume.chars().all(|c| c.is_ascii_alphanumeric() || "-.%".contains(c)));
            let snapshot_name = format_snapshot_name(&name);
            let consoles_pool_name = format_consoles_pool_name(&owner);
            prop_assert_eq!(parse_snapshot_name(&snapshot_name), Some(name.clone()));
            prop_assert_eq!(parse_volume_name(&volume), Some((owner.id, name)));
            prop_assert_eq!(parse_owner(&consoles_pool_name), Some(owner.clone()));
            prop_assert_eq!(parse_owner(&format_cluster_name(&owner)), Some(owner));
        }
    }

    #[test]
    fn suffixed_copy_is_foreign() {
        let machine = MachineRef {
            owner: Owner {
                id: ClusterId::random(),
                name: "lab".into(),
            },
            name: "a".into(),
        };
        for suffix in [".bak", "-clone", ".01"] {
            assert_eq!(parse_owner(&(format_cluster_name(&machine.owner) + suffix)), None);
            assert_eq!(
                parse_volume_name(&(VolumeRole::Console.format_volume_name(&machine) + suffix)),
                None
            );
            assert_eq!(
                parse_image_data_name(&(generate_image_data_name(ImageId::of(&0)) + suffix)),
                None
            );
        }
    }
}
