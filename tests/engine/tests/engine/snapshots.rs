//! Snapshots of a whole cluster.

use kprov_core::Result;
use kprov_core::provider::{Power, Snapshot};

use kprov_engine::commands;
use kprov_test_engine::{
    EngineFixture, FaultConfig, FaultKind, SnapshotFault, create_running_cluster, list_injection_points,
};

async fn save_snapshot(fixture: &EngineFixture, name: &str) -> Result<()> {
    commands::save_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), name).await
}

async fn restore_snapshot(fixture: &EngineFixture) -> Result<()> {
    commands::restore_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
        .await
        .map(drop)
}

fn list_snapshot_names(fixture: &EngineFixture) -> Vec<String> {
    commands::list_snapshots(&fixture.build_engine(), &fixture.build_request(&[]))
        .expect("they can be listed")
        .into_iter()
        .map(|snapshot| snapshot.name)
        .collect()
}

async fn create_cluster_scaled_after_snapshot() -> EngineFixture {
    let fixture = create_running_cluster().await;
    save_snapshot(&fixture, "one").await.expect("it is saved");
    fixture.run_up(&["pools.worker.count=3"]).await.expect("it grows");
    fixture.environment.injector.take_calls();
    fixture
}

#[tokio::test(start_paused = true)]
async fn killed_save_leaves_a_complete_snapshot_or_none() {
    let reference = create_running_cluster().await;
    save_snapshot(&reference, "one").await.unwrap();
    for point in list_injection_points(&reference.environment.injector.take_calls(), FaultKind::Kill) {
        let fixture = create_running_cluster().await;
        assert!(
            fixture
                .environment
                .injector
                .run_with_fault(point, save_snapshot(&fixture, "one"))
                .await
                .is_none()
        );
        save_snapshot(&fixture, "two")
            .await
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        for info in fixture.get_inventory().await.machines {
            assert_eq!(
                (info.snapshots, info.power),
                (list_snapshot_names(&fixture), Power::On),
                "{point:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn restore_deletes_newer_machines_wherever_it_is_killed() {
    let reference = create_cluster_scaled_after_snapshot().await;
    restore_snapshot(&reference).await.unwrap();
    for point in list_injection_points(&reference.environment.injector.take_calls(), FaultKind::Kill) {
        let fixture = create_cluster_scaled_after_snapshot().await;
        assert!(
            fixture
                .environment
                .injector
                .run_with_fault(point, restore_snapshot(&fixture))
                .await
                .is_none()
        );
        restore_snapshot(&fixture)
            .await
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        assert_eq!(
            fixture.list_machine_names().await,
            ["lab-control-plane-1", "lab-worker-1", "lab-worker-2"],
            "{point:?}"
        );
        assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0], "{point:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn up_refuses_an_unfinished_restore() {
    let fixture = create_cluster_scaled_after_snapshot().await;
    let point = list_injection_points(&["delete_machine"], FaultKind::Kill)
        .last()
        .unwrap();
    assert!(
        fixture
            .environment
            .injector
            .run_with_fault(point, restore_snapshot(&fixture))
            .await
            .is_none()
    );
    assert!(
        fixture
            .run_up(&[])
            .await
            .unwrap_err()
            .to_string()
            .contains("snapshot restore one")
    );
}

#[tokio::test(start_paused = true)]
async fn deleted_snapshot_is_gone_from_every_machine() {
    let fixture = create_cluster_scaled_after_snapshot().await;
    commands::delete_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
        .await
        .unwrap();
    assert!(
        list_snapshot_names(&fixture).is_empty()
            && fixture
                .get_inventory()
                .await
                .machines
                .iter()
                .all(|info| info.snapshots.is_empty())
    );
}

async fn create_cluster_with_snapshot_fault(fault: SnapshotFault) -> EngineFixture {
    let fixture = create_cluster_scaled_after_snapshot().await;
    fixture.set_faults(FaultConfig {
        snapshot: Some(fault),
        ..FaultConfig::default()
    });
    fixture
}

#[tokio::test(start_paused = true)]
async fn damaged_disk_is_refused_before_any_machine_is_touched() {
    let fixture = create_cluster_with_snapshot_fault(SnapshotFault::DamagedDisk).await;
    assert!(
        restore_snapshot(&fixture)
            .await
            .unwrap_err()
            .message
            .contains("lab-worker-1 fails verification")
    );
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);
    assert_eq!(fixture.run_plan(&["pools.worker.count=3"]).await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn without_its_memory_a_snapshot_is_booted_from_its_disks() {
    for fault in [SnapshotFault::DamagedMemory, SnapshotFault::UnloadableMemory] {
        let fixture = create_cluster_with_snapshot_fault(fault).await;
        let outcome = commands::restore_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
            .await
            .unwrap();
        assert!(
            outcome.data_loss.last().unwrap().contains("boot from its disks"),
            "{outcome:?}"
        );
        assert_eq!(
            fixture
                .environment
                .injector
                .take_calls()
                .iter()
                .filter(|call| **call == "restore_snapshot_disks")
                .count(),
            3
        );
        assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn restore_that_keeps_failing_can_be_abandoned() {
    let fixture = create_cluster_with_snapshot_fault(SnapshotFault::UnrestorableDisk).await;
    assert!(
        restore_snapshot(&fixture)
            .await
            .unwrap_err()
            .to_string()
            .contains("kprov snapshot delete one")
    );
    commands::delete_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
        .await
        .unwrap();
    fixture.run_up(&[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn machine_that_lost_its_snapshot_is_not_mistaken_for_a_newer_one() {
    let fixture = create_cluster_scaled_after_snapshot().await;
    let machine = fixture.get_inventory().await.machines[1].machine.clone();
    fixture
        .environment
        .provider
        .delete_snapshot(Snapshot {
            machine: machine.clone(),
            name: "one".to_owned(),
        })
        .await
        .unwrap();
    assert!(
        restore_snapshot(&fixture)
            .await
            .unwrap_err()
            .message
            .contains("incomplete: lab-worker-1")
    );
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);

    fixture.environment.provider.delete_machine(machine).await.unwrap();
    fixture.run_up(&[]).await.unwrap();
    restore_snapshot(&fixture).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn snapshot_that_this_state_lacks_survives_a_save() {
    let fixture = create_running_cluster().await;
    save_snapshot(&fixture, "precious").await.unwrap();
    std::fs::remove_file(fixture.get_state_path().with_file_name("snapshots/precious.json")).unwrap();
    save_snapshot(&fixture, "other").await.unwrap();
    assert!(
        save_snapshot(&fixture, "precious")
            .await
            .unwrap_err()
            .message
            .contains("already")
    );
    assert!(
        fixture
            .get_inventory()
            .await
            .machines
            .iter()
            .all(|info| info.snapshots == ["precious", "other"])
    );
    let data_loss = commands::delete_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "precious")
        .await
        .unwrap();
    assert_eq!(data_loss, ["the snapshot precious"]);
    assert!(
        fixture
            .get_inventory()
            .await
            .machines
            .iter()
            .all(|info| info.snapshots == ["other"])
    );
}

#[tokio::test(start_paused = true)]
async fn damaged_snapshot_file_blocks_no_other_snapshot() {
    let fixture = create_running_cluster().await;
    save_snapshot(&fixture, "one").await.unwrap();
    std::fs::write(fixture.get_state_path().with_file_name("snapshots/one.json"), "{").unwrap();
    save_snapshot(&fixture, "two").await.unwrap();
    assert_eq!(list_snapshot_names(&fixture), ["two"]);
    assert!(fixture.take_warnings()[0].contains("kprov snapshot delete one"));
}

#[tokio::test(start_paused = true)]
async fn running_machines_that_cannot_be_paused_are_not_saved() {
    let fixture = create_running_cluster().await;
    fixture.set_faults(FaultConfig {
        lacks_capabilities: true,
        ..FaultConfig::default()
    });
    assert!(
        save_snapshot(&fixture, "one")
            .await
            .unwrap_err()
            .message
            .contains("cannot pause")
    );
    commands::run_stop(&fixture.build_engine(), &fixture.build_request(&[]))
        .await
        .unwrap();
    save_snapshot(&fixture, "one").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn clone_resumes_wherever_it_is_killed() {
    let clone = async |fixture: &EngineFixture| {
        commands::clone_cluster(&fixture.build_engine(), &fixture.build_request(&[]), "twin", None).await
    };
    let reference = create_cluster_scaled_after_snapshot().await;
    clone(&reference).await.unwrap();
    assert!(clone(&reference).await.unwrap_err().message.contains("already"));
    for point in list_injection_points(&reference.environment.injector.take_calls(), FaultKind::Kill) {
        let fixture = create_cluster_scaled_after_snapshot().await;
        assert!(
            fixture
                .environment
                .injector
                .run_with_fault(point, clone(&fixture))
                .await
                .is_none()
        );
        clone(&fixture)
            .await
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        let machines = fixture.get_inventory().await.machines;
        assert!(
            machines.len() == 7 && machines.iter().all(|info| info.power == Power::On),
            "{point:?}"
        );
    }
}
