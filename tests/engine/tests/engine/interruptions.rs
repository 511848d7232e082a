//! Runs that are interrupted before and after each changing call.

use std::collections::BTreeSet;

use kprov_core::provider::{Inventory, Power};

use kprov_test_engine::{
    EngineFixture, FaultKind, InjectionPoint, JOIN_SCRIPT, SECRET_FILE, create_running_cluster, list_injection_points,
};

const NODES: [&str; 4] = ["lab-control-plane-1", "lab-worker-1", "lab-worker-2", "lab-worker-3"];
const SCALE_UP: &[&str] = &["pools.worker.count=3"];

async fn list_calls_of_up() -> Vec<&'static str> {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.expect("it comes up");
    let calls = fixture.environment.injector.take_calls();
    let kinds = [
        "capture_image",
        "delete_machine",
        "ensure_image",
        "ensure_machine",
        "ensure_network",
        "script",
        "set_power",
    ];
    assert_eq!(BTreeSet::from_iter(calls.clone()), kinds.into());
    calls
}

/// Each node was created once and joined once, with the cluster's one secret, and there is nothing else.
async fn assert_converged(fixture: &EngineFixture, nodes: &[&str], assignments: &[&str], point: InjectionPoint) {
    let inventory = fixture.get_inventory().await;
    assert_eq!(fixture.list_machine_names().await, nodes, "{point:?}");
    assert_eq!(inventory.networks.len(), 1, "{point:?}");
    assert!(
        inventory
            .machines
            .iter()
            .all(|info| info.complete && info.power == Power::On),
        "{point:?}"
    );
    let token = std::fs::read_to_string(fixture.get_state_path().with_file_name("kubeconfig")).expect("it is written");
    for node in nodes {
        let disk = fixture.environment.guests.get(node);
        assert_eq!(disk.generation, 1, "{node} after {point:?}");
        assert_eq!(
            disk.scripts.iter().filter(|script| *script == JOIN_SCRIPT).count(),
            1,
            "{node} after {point:?}"
        );
        let deliveries: Vec<&String> = disk
            .scripts
            .iter()
            .filter(|script| script.contains(SECRET_FILE))
            .collect();
        assert!(
            !deliveries.is_empty() && deliveries.iter().all(|script| script.contains(&token)),
            "{node} after {point:?}"
        );
    }
    assert_eq!(
        fixture.run_plan(assignments).await.expect("it can be planned"),
        [""; 0],
        "{point:?}"
    );
}

async fn assert_deleted(fixture: &EngineFixture, point: InjectionPoint) {
    assert_eq!(fixture.get_inventory().await, Inventory::default(), "{point:?}");
    assert!(!fixture.get_state_path().with_file_name("").exists(), "{point:?}");
}

#[tokio::test(start_paused = true)]
async fn up_finishes_what_a_killed_up_began() {
    for point in list_injection_points(&list_calls_of_up().await, FaultKind::Kill) {
        let fixture = EngineFixture::default();
        assert!(
            fixture
                .environment
                .injector
                .run_with_fault(point, fixture.run_up(&[]))
                .await
                .is_none()
        );
        fixture
            .run_up(&[])
            .await
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        assert_converged(&fixture, &NODES[..3], &[], point).await;
    }
}

#[tokio::test(start_paused = true)]
async fn up_retries_a_dropped_request_or_response() {
    for point in list_injection_points(&list_calls_of_up().await, FaultKind::DropMessage) {
        let fixture = EngineFixture::default();
        fixture
            .environment
            .injector
            .run_with_fault(point, fixture.run_up(&[]))
            .await
            .unwrap()
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        assert_converged(&fixture, &NODES[..3], &[], point).await;
    }
}

#[tokio::test(start_paused = true)]
async fn down_removes_what_a_killed_up_began() {
    for point in list_injection_points(&list_calls_of_up().await, FaultKind::Kill) {
        let fixture = EngineFixture::default();
        assert!(
            fixture
                .environment
                .injector
                .run_with_fault(point, fixture.run_up(&[]))
                .await
                .is_none()
        );
        fixture
            .run_down()
            .await
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        assert_deleted(&fixture, point).await;
    }
}

#[tokio::test(start_paused = true)]
async fn up_finishes_a_killed_scale_up() {
    let fixture = create_running_cluster().await;
    fixture.run_up(SCALE_UP).await.unwrap();
    for point in list_injection_points(&fixture.environment.injector.take_calls(), FaultKind::Kill) {
        let fixture = create_running_cluster().await;
        assert!(
            fixture
                .environment
                .injector
                .run_with_fault(point, fixture.run_up(SCALE_UP))
                .await
                .is_none()
        );
        fixture
            .run_up(SCALE_UP)
            .await
            .unwrap_or_else(|error| panic!("{point:?}: {error}"));
        assert_converged(&fixture, &NODES, SCALE_UP, point).await;
    }
}

#[tokio::test(start_paused = true)]
async fn down_finishes_what_an_interrupted_down_began() {
    let fixture = create_running_cluster().await;
    fixture.run_down().await.unwrap();
    let calls = fixture.environment.injector.take_calls();
    assert_eq!(
        calls,
        ["delete_machine", "delete_machine", "delete_machine", "delete_cluster"]
    );
    for point in
        list_injection_points(&calls, FaultKind::Kill).chain(list_injection_points(&calls, FaultKind::DropMessage))
    {
        let fixture = create_running_cluster().await;
        let result = match fixture
            .environment
            .injector
            .run_with_fault(point, fixture.run_down())
            .await
        {
            Some(result) => result,
            None => fixture.run_down().await,
        };
        result.unwrap_or_else(|error| panic!("{point:?}: {error}"));
        assert_deleted(&fixture, point).await;
    }
}
