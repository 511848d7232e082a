//! Logins, certificates, names and privileges.

use kprov_test_vsphere::{PASSWORD, TEMPLATE, VCenter};
use serde_json::json;

use crate::harness::{UP, assert_running, create_kprov};

#[test]
fn wrong_password_is_tried_once() {
    let vcenter = VCenter::default();
    let kprov = create_kprov(&vcenter, json!({ "password": "wrong" }), json!({}));
    kprov
        .try_run(UP)
        .assert_exit_code(2)
        .assert_output_contains("rejected the password of user");
    assert_eq!(vcenter.lock_faults().count_calls("Login"), 1);
}

#[test]
fn untrusted_server_gets_no_password_until_its_thumbprint_is_pinned() {
    let vcenter = VCenter::default();
    let output = create_kprov(&vcenter, json!({ "ca": null }), json!({}))
        .try_run(UP)
        .stderr;
    assert!(vcenter.lock_faults().requests.is_empty());
    let words = output.split(|c: char| !c.is_ascii_hexdigit() && c != ':');
    let thumbprint = words.max_by_key(|word| word.len()).unwrap();
    create_kprov(&vcenter, json!({ "ca": null, "thumbprint": thumbprint }), json!({})).run(&["plan"]);
    create_kprov(&vcenter, json!({ "ca": null, "insecure": true }), json!({}))
        .run(&["plan"])
        .assert_output_contains("not verified");
}

#[test]
fn unknown_or_ambiguous_name_lists_the_choices() {
    let vcenter = VCenter::default();
    let before = vcenter.contents();
    for (changes, choice) in [
        (json!({ "datastore": "absent" }), "/DC0/datastore/LocalDS_0"),
        (json!({ "network": null }), "/DC0/network/DC0_DVPG0"),
    ] {
        create_kprov(&vcenter, changes, json!({}))
            .try_run(UP)
            .assert_exit_code(2)
            .assert_output_contains(choice);
    }
    assert_eq!(vcenter.contents(), before);
}

#[test]
fn preflight_reports_missing_privileges_and_an_unusable_template() {
    let vcenter = VCenter::default();
    let before = vcenter.contents();
    vcenter.lock_faults().denied_privileges = vec!["Network.Assign", "Folder.Create"];
    vcenter.govc(&["vm.power", "-on", TEMPLATE]);
    create_kprov(&vcenter, json!({}), json!({}))
        .try_run(UP)
        .assert_exit_code(1)
        .assert_output_contains("Network.Assign")
        .assert_output_contains("Folder.Create")
        .assert_output_contains("is not powered off");
    assert_eq!(vcenter.contents(), before);
}

#[test]
fn special_characters_and_duplicate_names_are_literal() {
    let vcenter = VCenter::default();
    for folder in ["/DC0/vm/a", "/DC0/vm/a/labs"] {
        vcenter.govc(&["folder.create", folder]);
    }
    let kprov = create_kprov(&vcenter, json!({ "folder": "labs/[x] <&>" }), json!({}));
    kprov.run(UP);
    assert!(
        vcenter
            .contents()
            .iter()
            .any(|path| path.starts_with("/DC0/vm/labs/[x] <&>/lab-"))
    );
}

#[test]
fn govc_variables_need_no_file_and_the_password_is_never_stored() {
    let vcenter = VCenter::default();
    let kprov = vcenter.kprov().env("GOVC_TEMPLATE", TEMPLATE);
    let output = kprov.run(
        &[
            &["-v", "--name", "lab", "--backend", "vsphere", "--set", "bake=false"],
            UP,
        ]
        .concat(),
    );
    assert_running(&vcenter, 2);
    let state = std::fs::read_to_string(kprov.dir().join("home/clusters/lab/state.json")).unwrap();
    let canary = PASSWORD.trim_end_matches(['<', '&', '>']);
    assert!(
        [output.stdout, output.stderr, state]
            .iter()
            .all(|text| !text.contains(canary))
    );
    let requests = std::mem::take(&mut vcenter.lock_faults().requests);
    assert_eq!(
        requests
            .iter()
            .filter(|(_, body)| body.contains(canary))
            .map(|(method, _)| method)
            .collect::<Vec<_>>(),
        ["Login"]
    );
}
