//! Scaling down, resizing, upgrading, stopping and repairing a cluster that runs.

use kprov_core::ErrorKind;
use kprov_core::provider::Power;

use kprov_engine::commands;
use kprov_test_engine::{EngineFixture, FaultConfig, FaultKind, create_running_cluster, list_injection_points};

const SCALE_DOWN: &[&str] = &["pools.worker.count=1"];
const UPGRADE: &[&str] = &["version=2.0.0"];
const RESIZE: &[&str] = &["pools.worker.memory=2G"];

/// What the distro was operations to do to the cluster, in order.
fn list_node_operations(fixture: &EngineFixture) -> Vec<String> {
    let is_node_operation = |script: &String| {
        ["drain ", "uncordon ", "remove ", "back up"]
            .iter()
            .any(|verb| script.starts_with(verb))
    };
    fixture
        .environment
        .guests
        .get("lab-control-plane-1")
        .scripts
        .into_iter()
        .filter(is_node_operation)
        .collect()
}

fn format_drain_cycles(nodes: &[&str]) -> Vec<String> {
    nodes
        .iter()
        .flat_map(|node| [format!("drain lab-{node}"), format!("uncordon lab-{node}")])
        .collect()
}

#[tokio::test(start_paused = true)]
async fn worker_is_drained_and_removed_before_its_machine_is_deleted() {
    let fixture = create_running_cluster().await;
    fixture.run_up(SCALE_DOWN).await.unwrap();
    assert_eq!(
        list_node_operations(&fixture),
        ["drain lab-worker-2", "remove lab-worker-2"]
    );
    assert_eq!(
        fixture
            .environment
            .injector
            .take_calls()
            .iter()
            .filter(|call| **call != "script")
            .collect::<Vec<_>>(),
        [&"delete_machine"]
    );
    assert_eq!(
        fixture.list_machine_names().await,
        ["lab-control-plane-1", "lab-worker-1"]
    );
}

#[tokio::test(start_paused = true)]
async fn declined_scale_down_changes_nothing_and_lists_the_data() {
    let fixture = EngineFixture {
        confirms: false,
        ..create_running_cluster().await
    };
    let error = fixture.run_up(SCALE_DOWN).await.unwrap_err();
    assert!(error.message.contains("the data of volume-of-lab-worker-2"), "{error}");
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);
    assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn upgrade_backs_up_and_then_takes_one_node_at_a_time() {
    let fixture = create_running_cluster().await;
    fixture.run_up(UPGRADE).await.unwrap();
    assert_eq!(
        list_node_operations(&fixture),
        [
            vec!["back up".to_owned()],
            format_drain_cycles(&["control-plane-1", "worker-1", "worker-2"])
        ]
        .concat()
    );
}

#[tokio::test(start_paused = true)]
async fn resize_drains_only_its_own_pool() {
    let fixture = create_running_cluster().await;
    fixture.run_up(RESIZE).await.unwrap();
    assert_eq!(
        list_node_operations(&fixture),
        format_drain_cycles(&["worker-1", "worker-2"])
    );
    assert_eq!(
        fixture
            .environment
            .injector
            .take_calls()
            .iter()
            .filter(|call| **call == "resize_machine")
            .count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn up_finishes_any_killed_change() {
    for assignments in [SCALE_DOWN, UPGRADE, RESIZE] {
        let reference = create_running_cluster().await;
        reference.run_up(assignments).await.unwrap();
        for point in list_injection_points(&reference.environment.injector.take_calls(), FaultKind::Kill) {
            let fixture = create_running_cluster().await;
            assert!(
                fixture
                    .environment
                    .injector
                    .run_with_fault(point, fixture.run_up(assignments))
                    .await
                    .is_none()
            );
            fixture
                .run_up(assignments)
                .await
                .unwrap_or_else(|error| panic!("{assignments:?}, {point:?}: {error}"));
            let mut operations = list_node_operations(&fixture);
            operations.retain(|script| script != "back up");
            for name in reference.list_machine_names().await {
                let (disk, last) = (
                    fixture.environment.guests.get(&name),
                    operations.iter().rfind(|script| script.ends_with(&name)),
                );
                assert!(
                    last.is_none_or(|script| script.starts_with("uncordon")),
                    "{name} stays drained: {assignments:?}, {point:?}"
                );
                assert_eq!(
                    (disk.generation, &disk.markers["node"]),
                    (1, &reference.environment.guests.get(&name).markers["node"])
                );
            }
            assert_eq!(
                fixture.list_machine_names().await,
                reference.list_machine_names().await,
                "{assignments:?}, {point:?}"
            );
            assert_eq!(
                fixture.run_plan(assignments).await.unwrap(),
                [""; 0],
                "{assignments:?}, {point:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn start_restarts_a_stopped_cluster() {
    let fixture = create_running_cluster().await;
    assert_eq!(
        commands::run_stop(&fixture.build_engine(), &fixture.build_request(&[]))
            .await
            .unwrap()
            .len(),
        3
    );
    assert!(
        fixture
            .get_inventory()
            .await
            .machines
            .iter()
            .all(|info| info.power == Power::Off)
    );
    commands::run_start(&fixture.build_engine(), &fixture.build_request(&[]))
        .await
        .unwrap();
    assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn lost_control_plane_is_reported_and_not_recreated() {
    let fixture = create_running_cluster().await;
    fixture
        .environment
        .provider
        .delete_machine(fixture.get_inventory().await.machines[0].machine.clone())
        .await
        .unwrap();
    let error = fixture.run_up(&[]).await.unwrap_err();
    assert!(
        error.kind == ErrorKind::Conflict && error.message.contains("has lost lab-control-plane-1"),
        "{error}"
    );
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn new_version_is_refused_while_a_node_is_missing() {
    let fixture = create_running_cluster().await;
    fixture
        .environment
        .provider
        .delete_machine(fixture.get_inventory().await.machines[1].machine.clone())
        .await
        .unwrap();
    let error = fixture.run_up(UPGRADE).await.unwrap_err();
    assert!(
        error.kind == ErrorKind::BadInput && error.to_string().contains("while lab-worker-1 is missing"),
        "{error}"
    );
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);
    fixture.run_up(&[]).await.unwrap();
    fixture.run_up(UPGRADE).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn refused_resize_names_the_key_that_changed() {
    let fixture = create_running_cluster().await;
    fixture.set_faults(FaultConfig {
        lacks_capabilities: true,
        ..FaultConfig::default()
    });
    for (key, value) in [("cpus", "2"), ("memory", "2G"), ("disk", "20G")] {
        let error = fixture
            .run_up(&[&format!("pools.worker.{key}={value}")])
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(&format!("pools.worker.{key}")) && error.matches("is immutable").count() == 1,
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn control_planes_that_are_leaving_count_towards_quorum() {
    let fixture = EngineFixture::default();
    fixture.run_up(&["pools.control-plane.count=3"]).await.unwrap();
    fixture
        .environment
        .provider
        .delete_machine(fixture.get_inventory().await.machines[0].machine.clone())
        .await
        .unwrap();
    let plan = fixture.run_plan(&["pools.control-plane.count=1"]).await.unwrap();
    assert!(plan.contains(&"create lab-control-plane-1".to_owned()), "{plan:?}");
}
