//! Machines without guests, through the binary.

use std::collections::BTreeSet;

use kprov_test_harness::Kprov;
use kprov_test_vsphere::{VCenter, list_devices};
use serde_json::{Value, json};

pub const UP: &[&str] = &["up", "--until", "machines"];

/// `changes` override the default settings. A null value removes a key.
pub fn create_kprov(vcenter: &VCenter, changes: Value, pools: Value) -> Kprov {
    let mut entry = vcenter.settings();
    let settings = entry.as_object_mut().expect("settings are a JSON object");
    settings.extend(changes.as_object().cloned().expect("settings are a JSON object"));
    settings.retain(|_, value| !value.is_null());
    Kprov::default()
        .with_file(&json!({ "name": "lab", "hypervisors": { "vsphere": entry }, "pools": pools }).to_string())
}

pub fn create_kprov_with_workers(vcenter: &VCenter, count: usize) -> Kprov {
    create_kprov(vcenter, json!({}), json!({ "worker": { "count": count } }))
}

/// Asserts that govc lists `count` VMs, each powered on and with a unique disk and MAC.
#[track_caller]
pub fn assert_running(vcenter: &VCenter, count: usize) {
    let vms = vcenter.find_vms("lab-*");
    assert!(
        vms.len() == count && vms.iter().all(|vm| vm["Runtime"]["PowerState"] == "poweredOn"),
        "{:?}",
        vcenter.contents()
    );
    let list_all_devices = || vms.iter().flat_map(list_devices);
    let macs: BTreeSet<&str> = list_all_devices()
        .filter_map(|device| device["MacAddress"].as_str())
        .collect();
    let disks: BTreeSet<&str> = list_all_devices()
        .filter(|device| device["CapacityInKB"].is_u64())
        .filter_map(|disk| disk["Backing"]["FileName"].as_str())
        .collect();
    assert_eq!((macs.len(), disks.len()), (count, count));
}
