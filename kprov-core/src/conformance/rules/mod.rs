//! The rules. Each is a function whose path is the rule's public name, so it must not be renamed.

mod backend;
mod decoys;
mod images;
mod interrupted;
mod machines;
mod networks;
mod ownership;
mod power;
mod snapshots;

use super::context::TestContext;
use super::outcome::RuleOutcome;
use crate::BoxFuture;

pub(super) struct Rule {
    pub name: &'static str,
    pub check: for<'a> fn(&'a TestContext<'a>) -> BoxFuture<'a, RuleOutcome>,
}

macro_rules! rules {
    ($($group:ident::{$($rule:ident),* $(,)?}),* $(,)?) => {
        &[$($(Rule {
            name: concat!(stringify!($group), "::", stringify!($rule)),
            check: |context| Box::pin($group::$rule(context)),
        },)*)*]
    };
}

pub(super) const ALL: &[Rule] = rules![
    backend::{about, identity, diagnose, unreachable, refused_login, outlives_provider},
    networks::{repeated, range_taken, delete_absent, route},
    images::{repeated, qcow2, delete_absent, in_use, template, capture, export},
    machines::{repeated, absent, absent_image, ignition, extra_disks, console},
    machines::{concurrent, longest_names, cache_deleted, resize},
    power::{on_and_off, pause, delete_bios, delete_uefi, observed},
    snapshots::{disk, memory, absent, verified, disks_only},
    ownership::{inventory, same_name, similar_name},
    decoys::{machine, copy, disk, tenant},
    interrupted::{ensure_image, ensure_network, ensure_machine, set_power, delete_machine},
    interrupted::{half_made_network, half_made_machine},
];
