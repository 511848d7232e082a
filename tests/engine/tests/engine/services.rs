//! EngineFixture services that are not configured yet, or that a machine loses.

use kprov_core::guest::GuestFile;
use kprov_engine::commands;
use kprov_model::node_config::NodeConfig;
use kprov_model::step::Stage;
use kprov_test_engine::EngineFixture;

#[tokio::test(start_paused = true)]
async fn services_returns_no_registry_password_that_is_not_stored() {
    let (fixture, assignments) = (
        EngineFixture::default(),
        ["pools.tools.role=machine", "pools.tools.services=[registry]"],
    );
    let password_file = fixture.get_state_path().with_file_name("registry/password");
    commands::run_up(
        &fixture.build_engine(),
        &fixture.build_request(&assignments),
        Stage::Machines,
        None,
    )
    .await
    .unwrap();
    assert!(
        commands::list_service_endpoints(&fixture.build_engine(), &fixture.build_request(&assignments))
            .await
            .unwrap()[0]
            .advice
            .contains("not configured yet")
    );
    assert!(!password_file.exists());

    fixture.run_up(&assignments).await.unwrap();
    commands::list_service_endpoints(&fixture.build_engine(), &fixture.build_request(&assignments))
        .await
        .unwrap();
    let password = std::fs::read_to_string(password_file).unwrap();
    assert!(
        std::fs::read_to_string(fixture.get_state_path())
            .unwrap()
            .contains(&password)
    );
}

#[tokio::test(start_paused = true)]
async fn machine_that_loses_its_last_service_stops_it() {
    let fixture = EngineFixture::default();
    let stops_dns = || {
        let script = fixture.environment.guests.get("lab-tools-1").scripts.pop().unwrap();
        script.contains("disable --now kprov-names.service")
            && script.contains("/var/lib/kprov/names.applied\nCOMMAND='systemctl --quiet disable")
    };
    fixture
        .run_up(&["pools.tools.role=machine", "pools.tools.services=[dns]"])
        .await
        .unwrap();
    assert!(!stops_dns());
    fixture.run_up(&["pools.tools.role=machine"]).await.unwrap();
    assert!(stops_dns());
}

#[tokio::test(start_paused = true)]
async fn overlay_that_is_removed_starts_again_when_it_returns() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let scripts = fixture.environment.guests.get("lab-worker-1").scripts;
    let without_overlay = scripts
        .iter()
        .find_map(|script| Some(script.split_once("tar -xf")?.0))
        .unwrap();
    let with_overlay =
        NodeConfig::with_restart_on_change("overlay", vec![GuestFile::new("/overlay.conf", "")], "echo started").script;
    let fakes = "systemctl() { echo \"$*\"; }; ip() { :; }";
    let script = [fakes, &with_overlay, &with_overlay, without_overlay, &with_overlay].join("\n");
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .args(["-euc", &script.replace("/var/lib/kprov", ".")])
        .current_dir(&fixture.directory)
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "started\n--quiet disable --now kprov-overlay\nstarted\n"
    );
}
