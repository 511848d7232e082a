//! Kills and lost messages on real hypervisors, whose guests are is_blank.

use std::collections::BTreeMap;

use kprov_core::provider::Power;
use kprov_core::{Backend, Result};
use kprov_engine::commands;
use kprov_test_engine::{CallSelector, EngineFixture, FaultKind, InjectionPoint};
use kprov_test_harness::{build_tool_command, get_built_path, run};
use kprov_test_libvirt::Libvirtd;
use kprov_test_vsphere::VCenter;
use serde_json::{Value, json};

const FAULTS_PER_BACKEND: usize = 70;
const KINDS: [&str; 12] = [
    "capture_image",
    "delete_cluster",
    "delete_machine",
    "delete_snapshot",
    "ensure_image",
    "ensure_machine",
    "ensure_network",
    "resize_machine",
    "restore_snapshot",
    "save_snapshot",
    "script",
    "set_power",
];

#[derive(Clone, Copy, Debug)]
enum Command {
    /// With how many machines there then are.
    Up(&'static [&'static str], usize),
    Save,
    Restore,
    DeleteSnapshot,
    Down,
}

/// Each with the calls at which it can be interrupted.
const LIFECYCLE: [(Command, &[&str]); 7] = [
    (
        Command::Up(&[], 2),
        &["ensure_network", "ensure_image", "capture_image", "ensure_machine"],
    ),
    (
        Command::Up(&["pools.worker.memory=2G"], 2),
        &["script", "resize_machine"],
    ),
    (Command::Save, &["set_power", "save_snapshot"]),
    (
        Command::Up(&["pools.worker.count=2"], 3),
        &["ensure_machine", "set_power"],
    ),
    (Command::Restore, &["delete_machine", "restore_snapshot"]),
    (Command::DeleteSnapshot, &["delete_snapshot"]),
    (Command::Down, &["delete_machine", "delete_cluster"]),
];

#[test]
#[ignore = "needs QEMU"]
fn campaign_on_qemu() {
    let backend = kprov_backend_qemu::Qemu::with_switch_program(get_built_path("kprov"));
    run_campaign(&backend, json!({}), "{ egress: false }", |fixture| {
        let files = run(build_tool_command("find")
            .arg(fixture.directory.path().join("data"))
            .args(["-type", "f", "!", "-name", "*.log"]));
        let mut files: Vec<String> = files.lines().map(str::to_owned).collect();
        files.sort();
        files
    });
}

#[test]
#[ignore = "needs root and libvirt"]
fn campaign_on_libvirt() {
    let libvirtd = Libvirtd::default();
    let settings = json!({ "uri": libvirtd.uri(), "accelerator": "tcg" });
    libvirtd
        .netns
        .enter(|| run_campaign(&kprov_backend_libvirt::Libvirt, settings, "{}", |_| libvirtd.contents()));
}

#[test]
fn campaign_on_vcsim() {
    let (vcenter, network) = (
        VCenter::default(),
        "{ cidr: 10.77.0.0/24, range: 10.77.0.10-10.77.0.20 }",
    );
    let contents = |_: &EngineFixture| {
        vcenter
            .contents()
            .into_iter()
            .filter(|path| !path.contains("kprov-image"))
            .collect()
    };
    run_campaign(&kprov_backend_vsphere::Vsphere, vcenter.settings(), network, contents);
}

/// `contents` is what the hypervisor has, images aside, by its own account.
#[tokio::main]
async fn run_campaign(
    backend: &dyn Backend,
    settings: Value,
    network: &str,
    contents: impl Fn(&EngineFixture) -> Vec<String>,
) {
    let fixture = EngineFixture::with_backend(backend, settings, tempfile::tempdir().expect("a scratch directory"));
    let foreign_cluster = fixture.create_second_user();
    let write = |fixture: &EngineFixture, name: &str| {
        fixture.write_file(
            "kprov.yaml",
            format!("name: {name}\nos: ./base.raw\nnetwork: {network}"),
        )
    };
    write(&foreign_cluster, "lab-2");
    foreign_cluster.run_up(&[]).await.expect("the decoy comes up");
    let (before, foreign_inventory) = (contents(&fixture), fixture.get_inventory().await);

    let (mut counts, mut seed) = (BTreeMap::<(&str, bool), usize>::new(), 1_u32);
    while counts.values().sum::<usize>() < FAULTS_PER_BACKEND || counts.len() < KINDS.len() * 2 {
        assert!(
            counts.values().sum::<usize>() < FAULTS_PER_BACKEND * 4,
            "some calls never get a fault: {counts:?}"
        );
        write(&fixture, "lab");
        // A base that has been rewritten is another image, and so is uploaded and baked.
        fixture.write_file(
            "base.raw",
            std::fs::read(fixture.directory.path().join("base.raw")).expect("it is there"),
        );
        for (command, kinds) in LIFECYCLE {
            let mut is_done = false;
            for kind in kinds {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let count = |after_effect: bool| counts.get(&(*kind, after_effect)).copied().unwrap_or_default();
                let is_last = Some(kind) == kinds.last();
                let fault_kind = if is_last && seed >> 31 == 0 {
                    FaultKind::DropMessage
                } else {
                    FaultKind::Kill
                };
                let point = InjectionPoint {
                    call: CallSelector::FirstOf(kind),
                    after_effect: count(true) < count(false),
                    kind: fault_kind,
                };
                let (result, was_injected) = fixture
                    .environment
                    .injector
                    .try_with_fault(point, run_command(&fixture, command))
                    .await;
                *counts.entry((*kind, point.after_effect)).or_default() += usize::from(was_injected);
                is_done = result
                    .transpose()
                    .unwrap_or_else(|error| panic!("{command:?}, {point:?}: {error}"))
                    .is_some();
                if is_done {
                    break;
                }
            }
            counts.retain(|_, count| *count > 0);
            if !is_done {
                run_command(&fixture, command)
                    .await
                    .unwrap_or_else(|error| panic!("{command:?}: {error}"));
            }
            if let Command::Up(assignments, count) = command {
                let all = fixture.get_inventory().await.machines;
                assert!(
                    all.len() == foreign_inventory.machines.len() + count
                        && all.iter().all(|info| info.power == Power::On),
                    "{all:?}"
                );
                assert_eq!(fixture.run_plan(assignments).await.expect("it can be planned"), [""; 0]);
            }
        }
        assert_eq!(
            (contents(&fixture), fixture.get_inventory().await),
            (before.clone(), foreign_inventory.clone())
        );
    }
    foreign_cluster.run_down().await.expect("the decoy goes");
    for kind in KINDS {
        eprintln!(
            "{kind}: {} faults before its effect, {} after",
            counts[&(kind, false)],
            counts[&(kind, true)]
        );
    }
}

async fn run_command(fixture: &EngineFixture, command: Command) -> Result<()> {
    let engine = fixture.build_engine();
    let request = fixture.build_request(&[]);
    match command {
        Command::Up(assignments, _) => fixture.run_up(assignments).await.map(drop),
        Command::Save => commands::save_snapshot(&engine, &request, "one").await,
        Command::Restore => commands::restore_snapshot(&engine, &request, "one").await.map(drop),
        Command::DeleteSnapshot => commands::delete_snapshot(&engine, &request, "one").await.map(drop),
        Command::Down => fixture.run_down().await.map(drop),
    }
}
