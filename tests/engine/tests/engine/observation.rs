//! What cannot be observed is unknown, and nothing is changed on its account.

use std::time::Duration;

use kprov_core::ErrorKind;
use kprov_core::provider::Power;
use kprov_engine::commands;
use kprov_test_engine::{EngineFixture, FaultConfig, create_running_cluster};
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn machine_in_an_unknown_power_state_is_not_restarted() {
    let fixture = create_running_cluster().await;
    commands::save_snapshot(&fixture.build_engine(), &fixture.build_request(&[]), "one")
        .await
        .unwrap();
    fixture.environment.injector.take_calls();
    fixture.set_faults(FaultConfig {
        unknown_power: Some("lab-worker-1"),
        ..FaultConfig::default()
    });

    let engine = fixture.build_engine();
    let request = fixture.build_request(&[]);
    let status = commands::get_status(&engine, &request).await.unwrap();
    let powers: Vec<String> = status
        .machines
        .iter()
        .map(|machine| machine.power.to_string())
        .collect();
    assert_eq!(powers, ["on", "unknown", "on"]);
    assert!(!status.ready);
    for result in [
        fixture.run_up(&[]).await.map(drop),
        fixture.run_plan(&[]).await.map(drop),
        commands::run_start(&engine, &request).await.map(drop),
        commands::save_snapshot(&engine, &request, "two").await,
        commands::restore_snapshot(&engine, &request, "one").await.map(drop),
    ] {
        assert_eq!(
            result.unwrap_err().message,
            "the power state of lab-worker-1 is unknown: its socket is gone"
        );
    }
    assert_eq!(fixture.environment.injector.take_calls(), [""; 0]);

    assert_eq!(commands::run_stop(&engine, &request).await.unwrap().len(), 3);
    assert!(
        fixture
            .environment
            .guests
            .get("lab-worker-1")
            .scripts
            .last()
            .unwrap()
            .contains("poweroff")
    );
    assert!(
        fixture
            .get_inventory()
            .await
            .machines
            .iter()
            .all(|info| info.power == Power::Off)
    );
}

#[tokio::test(start_paused = true)]
async fn inventory_fails_if_the_hypervisor_cannot_be_queried() {
    let fixture = create_running_cluster().await;
    fixture.set_faults(FaultConfig {
        refuses_login: true,
        ..FaultConfig::default()
    });
    assert_eq!(
        commands::build_inventory(&fixture.build_engine(), &fixture.build_request(&[]))
            .await
            .unwrap_err()
            .message,
        "the login was refused"
    );
}

/// On tokio's virtual clock.
async fn assert_times_out<T: std::fmt::Debug>(
    fixture: &EngineFixture,
    command: impl Future<Output = kprov_core::Result<T>>,
) {
    let start = Instant::now();
    let read_warnings = async {
        sleep(Duration::from_secs(5)).await;
        fixture.take_warnings()
    };
    let (result, warnings) = tokio::join!(tokio::time::timeout(Duration::from_secs(60), command), read_warnings);
    assert!(
        warnings
            .iter()
            .any(|text| text.contains("hypervisor memory is not responding")),
        "{warnings:?}"
    );
    let error = result.unwrap().unwrap_err();
    assert!(
        error.kind == ErrorKind::Timeout && error.message.contains("memory"),
        "{error} at {:?}",
        start.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn frozen_hypervisor_is_named_and_fails_each_command() {
    let fixture = create_running_cluster().await;
    fixture.set_faults(FaultConfig {
        is_frozen: true,
        ..FaultConfig::default()
    });
    let engine = fixture.build_engine();
    let request = fixture.build_request(&[]);
    assert_times_out(&fixture, fixture.run_up(&[])).await;
    assert_times_out(&fixture, fixture.run_down()).await;
    assert_times_out(&fixture, commands::run_stop(&engine, &request)).await;
    assert_times_out(&fixture, commands::read_console(&engine, &request, "worker-1")).await;
    assert_times_out(&fixture, commands::build_inventory(&engine, &request)).await;
}

#[tokio::test(start_paused = true)]
async fn long_call_fails_only_if_the_hypervisor_stops_responding() {
    let slow = FaultConfig {
        upload_duration: Duration::from_secs(600),
        ..FaultConfig::default()
    };
    let fixture = EngineFixture::default();
    fixture.set_faults(slow.clone());
    fixture.run_up(&[]).await.unwrap();
    assert_eq!(fixture.take_warnings(), [""; 0]);

    let fixture = EngineFixture::default();
    fixture.set_faults(slow.clone());
    let mut up = Box::pin(fixture.run_up(&[]));
    assert!(tokio::time::timeout(Duration::from_secs(100), &mut up).await.is_err());
    fixture.set_faults(FaultConfig {
        is_frozen: true,
        ..slow
    });
    assert_times_out(&fixture, up).await;
    fixture.set_faults(FaultConfig::default());
    fixture.run_up(&[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn second_cluster_does_not_get_the_same_static_addresses() {
    let fixture = EngineFixture::default();
    fixture.set_faults(FaultConfig {
        uses_existing_network: true,
        ..FaultConfig::default()
    });
    let network = [
        "network.cidr=10.64.0.0/24",
        "network.gateway=10.64.0.1",
        "network.range=10.64.0.10-10.64.0.99",
    ];
    fixture.run_up(&network).await.unwrap();
    let error = fixture
        .run_up(&[&network[..], &["name=other"]].concat())
        .await
        .unwrap_err();
    assert!(
        error.kind == ErrorKind::BadInput && error.to_string().contains("lab-control-plane-1"),
        "{error}"
    );
    assert_eq!(fixture.list_machine_names().await.len(), 3);
    fixture
        .run_up(&[&network[..], &["name=other", "network.range=10.64.0.100-10.64.0.199"]].concat())
        .await
        .unwrap();
}
