//! What `up` and `plan` do with the resources that they observe.

use std::sync::atomic::Ordering;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::ErrorKind;
use kprov_core::provider::Power;
use kprov_engine::Request;
use kprov_model::step::Stage;

use kprov_engine::commands;
use kprov_test_engine::{EngineFixture, FaultConfig};

#[tokio::test(start_paused = true)]
async fn plan_changes_nothing_and_lists_what_up_does() {
    let fixture = EngineFixture::default();
    let mut planned = fixture.run_plan(&[]).await.unwrap();
    assert!(fixture.environment.injector.take_calls().is_empty() && !fixture.directory.path().join("home").exists());
    let mut done = fixture.run_up(&[]).await.unwrap();
    // A plan cannot know yet that these steps will have nothing to do.
    done.push("verify cluster".to_owned());
    done.extend(["control-plane-1", "worker-1", "worker-2"].map(|node| format!("label lab-{node}")));
    planned.sort();
    done.sort();
    assert_eq!(planned, done);
}

#[tokio::test(start_paused = true)]
async fn second_up_changes_nothing() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    fixture.environment.injector.take_calls();
    let state = std::fs::read(fixture.get_state_path()).unwrap();
    assert_eq!(fixture.run_up(&[]).await.unwrap(), [""; 0]);
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);
    assert_eq!(std::fs::read(fixture.get_state_path()).unwrap(), state);
}

#[tokio::test(start_paused = true)]
async fn image_is_baked_once_for_all_clusters() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    assert!(
        !fixture
            .run_up(&["name=other"])
            .await
            .unwrap()
            .contains(&"prepare image".to_owned())
    );
    assert_eq!(
        fixture
            .environment
            .injector
            .take_calls()
            .iter()
            .filter(|call| **call == "capture_image")
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn stopped_machine_is_started_and_a_deleted_one_is_recreated() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let machines = fixture.get_inventory().await.machines;
    fixture
        .environment
        .provider
        .set_power(machines[1].machine.clone(), Power::Off)
        .await
        .unwrap();
    fixture
        .environment
        .provider
        .delete_machine(machines[2].machine.clone())
        .await
        .unwrap();
    let old_key = fixture.environment.guests.get("lab-worker-2").host_key;

    let done = fixture.run_up(&[]).await.unwrap();
    let verbs = |name: &str| {
        done.iter()
            .filter_map(|action| action.strip_suffix(name))
            .collect::<String>()
    };
    assert_eq!(verbs("lab-control-plane-1"), "");
    assert_eq!(verbs("lab-worker-1"), "start connect to ");
    assert_eq!(verbs("lab-worker-2"), "create start connect to configure join release ");
    assert_ne!(fixture.environment.guests.get("lab-worker-2").host_key, old_key);
}

#[tokio::test(start_paused = true)]
async fn up_without_a_file_keeps_earlier_assignments() {
    let fixture = EngineFixture::default();
    fixture.run_up(&["pools.worker.count=3"]).await.unwrap();
    assert!(
        commands::run_up(&fixture.build_engine(), &Request::default(), Stage::Addons, None)
            .await
            .unwrap()
            .actions
            .is_empty()
    );
    assert_eq!(fixture.list_machine_names().await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn immutable_change_refuses_the_whole_request() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    fixture.environment.injector.take_calls();
    let error = fixture
        .run_up(&["network.domain=other.test", "pools.worker.count=3"])
        .await
        .unwrap_err();
    assert!(
        error.kind == ErrorKind::BadInput && error.to_string().contains("network.domain"),
        "{error}"
    );
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);
    assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn guest_that_never_responds_ends_the_wait_with_its_console() {
    let fixture = EngineFixture::default();
    fixture.environment.guests.is_blank.store(true, Ordering::Relaxed);
    let error = fixture.run_up(&[]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Timeout);
    assert!(
        ["no SSH server", "No bootable device", "resumes"]
            .iter()
            .all(|part| error.to_string().contains(part)),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn guest_that_is_paused_ends_the_wait_at_once() {
    let fixture = EngineFixture::default();
    commands::build_images(
        &fixture.build_engine(),
        &fixture.build_request(&[]),
        commands::CachePolicy::Reuse,
    )
    .await
    .unwrap();
    fixture.environment.guests.is_blank.store(true, Ordering::Relaxed);
    let started = tokio::time::Instant::now();
    let pause = async {
        tokio::time::sleep(Duration::from_secs(20)).await;
        fixture
            .environment
            .provider
            .set_power(fixture.get_inventory().await.machines[1].machine.clone(), Power::Paused)
            .await
            .unwrap();
    };
    let error = tokio::join!(fixture.run_up(&[]), pause).0.unwrap_err();
    assert!(
        error
            .message
            .starts_with("connect to lab-worker-1: lab-worker-1 is paused"),
        "{error}"
    );
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn boot_data_holds_no_lasting_secret() {
    let fixture = EngineFixture::default();
    fixture.run_up(&["login.password=canary-password"]).await.unwrap();
    let token = std::fs::read_to_string(
        commands::write_kubeconfig(&fixture.build_engine(), &fixture.build_request(&[]))
            .await
            .unwrap(),
    )
    .unwrap();
    let disk = fixture.environment.guests.get("lab-worker-1");
    let plan = commands::run_plan(
        &fixture.build_engine(),
        &fixture.build_request(&["login.password=canary-password-2"]),
        Stage::Addons,
    )
    .await
    .unwrap();
    let shown = format!(
        "{plan:?} {:?} {:?}",
        fixture.warnings,
        commands::get_status(&fixture.build_engine(), &fixture.build_request(&[]))
            .await
            .unwrap()
    );
    assert!(contains_secret(
        &STANDARD.encode("a planted canary-password"),
        "canary-password"
    ));
    for secret in ["canary-password", &token] {
        assert!(
            contains_secret(&disk.scripts.concat(), secret)
                && !contains_secret(&disk.boot_data, secret)
                && !contains_secret(&shown, secret),
            "{secret}"
        );
    }
    let known =
        std::fs::read_to_string(fixture.get_state_path().with_file_name("ssh/lab-worker-1.known_hosts")).unwrap();
    assert!(disk.boot_data.contains(&disk.boot_key) && !known.contains(&disk.boot_key));
}

/// Raw, or in Base64 at any of its three offsets.
fn contains_secret(text: &str, secret: &str) -> bool {
    let encoded = |skip: usize| STANDARD.encode(&secret[skip..][..(secret.len() - skip) / 3 * 3]);
    text.contains(secret) || (0..3).any(|skip| text.contains(&encoded(skip)))
}

#[tokio::test(start_paused = true)]
async fn image_that_is_pruned_before_its_first_machine_is_created_again() {
    let fixture = EngineFixture::default();
    fixture.set_faults(FaultConfig {
        prunes_images_once: true,
        ..FaultConfig::default()
    });
    fixture.run_up(&[]).await.unwrap();
    assert_eq!(
        fixture
            .environment
            .injector
            .take_calls()
            .iter()
            .filter(|call| **call == "capture_image")
            .count(),
        2
    );
    assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn refreshed_image_replaces_the_one_that_machines_use_only_for_new_machines() {
    use commands::CachePolicy::{Refresh, Reuse};

    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let engine = fixture.build_engine();
    let request = fixture.build_request(&[]);
    let old_ids = commands::build_images(&engine, &request, Reuse).await.unwrap();
    let new_ids = commands::build_images(&engine, &request, Refresh).await.unwrap();
    assert_ne!(new_ids, old_ids);
    assert_eq!(commands::build_images(&engine, &request, Reuse).await.unwrap(), new_ids);
    assert!(fixture.run_up(&[]).await.unwrap().is_empty());
}
