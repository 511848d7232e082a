//! `plan`, the prompt and the result list the same data loss, and nothing else is deleted.

use kprov_core::fs;
use kprov_engine::commands;
use kprov_model::step::Stage;
use kprov_test_engine::{EngineFixture, create_running_cluster};

const SCALE_DOWN: &[&str] = &["pools.worker.count=1"];

#[tokio::test(start_paused = true)]
async fn plan_prompt_and_result_of_a_scale_down_have_one_list() {
    let mut fixture = create_running_cluster().await;
    commands::save_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
        .await
        .unwrap();
    let expected = [
        "the machine lab-worker-2, with its disks",
        "the data of volume-of-lab-worker-2, which is on lab-worker-2",
        "the copy of lab-worker-2 in the snapshot one",
    ];
    assert_eq!(
        commands::run_plan(
            &fixture.build_engine(),
            &fixture.build_request(SCALE_DOWN),
            Stage::Addons
        )
        .await
        .unwrap()
        .data_loss,
        expected
    );
    fixture.confirms = false;
    assert_eq!(
        fixture.run_up(SCALE_DOWN).await.unwrap_err().message,
        expected.join("; ")
    );
    fixture.confirms = true;
    let outcome = commands::run_up(
        &fixture.build_engine(),
        &fixture.build_request(SCALE_DOWN),
        Stage::Addons,
        None,
    )
    .await
    .unwrap();
    assert_eq!(outcome.data_loss, expected);
    assert_eq!(outcome.notes, ["volume-of-lab-worker-2 is Lost"]);
}

#[tokio::test(start_paused = true)]
async fn down_lists_volumes_snapshots_backups_and_other_files() {
    let fixture = create_running_cluster().await;
    commands::save_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
        .await
        .unwrap();
    for name in ["backups/etcd.db", "notes.txt"] {
        fs::write_private(&fixture.get_state_path().with_file_name(name), "data").unwrap();
    }
    let prompt = EngineFixture {
        confirms: false,
        ..fixture
    };
    let listed = prompt.run_down().await.unwrap_err().message.clone();
    for expected in [
        "machine lab-worker-1",
        "volume-of-lab-worker-2",
        "snapshot one",
        "backups/etcd.db",
        "notes.txt",
    ] {
        assert!(listed.contains(expected), "{expected} is not in {listed}");
    }
    let fixture = EngineFixture {
        confirms: true,
        ..prompt
    };
    assert_eq!(
        commands::run_down(&fixture.build_engine(), &fixture.build_request(&[]), None)
            .await
            .unwrap()
            .data_loss
            .join("; "),
        listed
    );
}

#[tokio::test(start_paused = true)]
async fn claims_of_a_node_that_is_created_again_are_released() {
    let fixture = create_running_cluster().await;
    fixture
        .environment
        .provider
        .delete_machine(fixture.get_inventory().await.machines[1].machine.clone())
        .await
        .unwrap();
    let outcome = commands::run_up(
        &fixture.build_engine(),
        &fixture.build_request(&[]),
        Stage::Addons,
        None,
    )
    .await
    .unwrap();
    assert_eq!(outcome.notes, ["volume-of-lab-worker-1 is Lost"]);
    let grown = commands::run_up(
        &fixture.build_engine(),
        &fixture.build_request(&["pools.worker.count=3"]),
        Stage::Addons,
        None,
    )
    .await
    .unwrap();
    assert_eq!(grown.notes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn machine_that_is_newer_than_the_state_is_shown_and_replaced_only_with_confirmation() {
    const SCALE_UP: &[&str] = &["pools.worker.count=3"];
    let mut fixture = create_running_cluster().await;
    let backup = std::fs::read(fixture.get_state_path()).unwrap();
    fixture.run_up(SCALE_UP).await.unwrap();
    std::fs::write(fixture.get_state_path(), backup).unwrap();

    let status = commands::get_status(&fixture.build_engine(), &fixture.build_request(&[]))
        .await
        .unwrap();
    assert_eq!(
        (&*status.machines[3].name, &*status.machines[3].power.to_string()),
        ("lab-worker-3", "on")
    );
    let plan = commands::run_plan(&fixture.build_engine(), &fixture.build_request(&[]), Stage::Addons)
        .await
        .unwrap();
    assert!(
        plan.notes[0].starts_with("lab-worker-3 carries this cluster's id"),
        "{plan:?}"
    );
    fixture.confirms = false;
    assert!(
        fixture
            .run_up(SCALE_UP)
            .await
            .unwrap_err()
            .message
            .contains("the machine lab-worker-3, with its disks")
    );
    assert_eq!(fixture.environment.guests.get("lab-worker-3").generation, 1);
    fixture.confirms = true;
    fixture.run_up(SCALE_UP).await.unwrap();
    assert_eq!(fixture.environment.guests.get("lab-worker-3").generation, 2);
    commands::build_inventory(&fixture.build_engine(), &fixture.build_request(&[]))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn machines_that_await_removal_are_listed() {
    let fixture = create_running_cluster().await;
    let outcome = commands::run_up(
        &fixture.build_engine(),
        &fixture.build_request(SCALE_DOWN),
        Stage::Machines,
        None,
    )
    .await
    .unwrap();
    assert!(
        outcome.notes[0].starts_with("lab-worker-2 is no longer in the file"),
        "{outcome:?}"
    );
    assert_eq!(
        commands::get_status(&fixture.build_engine(), &fixture.build_request(&[]))
            .await
            .unwrap()
            .machines
            .len(),
        3
    );
}

#[tokio::test(start_paused = true)]
async fn down_removes_the_temporary_file_of_a_killed_first_write() {
    let fixture = EngineFixture::default();
    fs::write_private(&fixture.get_state_path().with_file_name(".tmpAbc123"), "{").unwrap();
    fixture.run_down().await.unwrap();
    assert!(!fixture.get_state_path().with_file_name("").exists());
}
