//! State that is locked, damaged, lost or another's.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kprov_core::provider::Inventory;
use kprov_core::{ErrorKind, fs};

use kprov_engine::commands;
use kprov_test_engine::EngineFixture;

fn assert_private(path: &Path) {
    let mode = path.metadata().expect("it exists").permissions().mode();
    assert_eq!(mode & 0o077, 0, "{}", path.display());
    if path.is_dir() {
        fs::entries(path)
            .expect("it is readable")
            .iter()
            .for_each(|inner| assert_private(inner));
    }
}

#[tokio::test(start_paused = true)]
async fn state_is_private() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    assert_private(&fixture.directory.path().join("home"));
}

#[tokio::test(start_paused = true)]
async fn of_two_runs_at_once_one_is_refused() {
    let fixture = EngineFixture::default();
    let (first, second) = tokio::join!(fixture.run_up(&[]), fixture.run_down());
    first.unwrap();
    assert_eq!(second.unwrap_err().message, "another kprov process has locked lab");
}

#[tokio::test(start_paused = true)]
async fn damaged_state_stops_up_and_down_shows_how_to_recover() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let (before, state) = (
        fixture.get_inventory().await,
        std::fs::read(fixture.get_state_path()).unwrap(),
    );
    let id = before.networks[0].owner.id;
    std::fs::write(fixture.get_state_path(), &state[..state.len() / 2]).unwrap();

    assert!(
        fixture
            .run_up(&[])
            .await
            .unwrap_err()
            .message
            .contains("state.json: the file is damaged")
    );
    assert!(
        fixture
            .run_down()
            .await
            .unwrap_err()
            .to_string()
            .contains(&format!("down --id {id}"))
    );
    assert_eq!(fixture.get_inventory().await, before);
    commands::run_down(&fixture.build_engine(), &fixture.build_request(&[]), Some(id))
        .await
        .unwrap();
    assert_eq!(fixture.get_inventory().await, Inventory::default());
    fixture.run_up(&[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn state_from_a_later_release_is_left_alone() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let later =
        std::fs::read_to_string(fixture.get_state_path())
            .unwrap()
            .replacen("\"format\": 1", "\"format\": 99", 1);
    std::fs::write(fixture.get_state_path(), &later).unwrap();
    for result in [fixture.run_up(&[]).await, fixture.run_down().await] {
        assert_eq!(result.unwrap_err().fix.as_deref(), Some("upgrade kprov"));
    }
    assert_eq!(std::fs::read_to_string(fixture.get_state_path()).unwrap(), later);
}

#[tokio::test(start_paused = true)]
async fn another_users_cluster_of_the_same_name_survives_our_up_and_down() {
    let first_user = EngineFixture::default();
    first_user.run_up(&[]).await.unwrap();
    let (before, second_user) = (first_user.get_inventory().await, first_user.create_second_user());

    assert_eq!(second_user.run_down().await.unwrap(), [""; 0]);
    assert!(second_user.warnings.lock().unwrap()[0].contains(&before.networks[0].owner.id.to_string()));
    assert_eq!(second_user.run_up(&[]).await.unwrap_err().kind, ErrorKind::Conflict);
    second_user.run_down().await.unwrap();
    assert_eq!(first_user.get_inventory().await, before);
}

#[tokio::test(start_paused = true)]
async fn another_hypervisor_is_not_mistaken_for_an_empty_one() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    fixture.environment.injector.take_calls();
    *fixture.environment.identity.lock().unwrap() = "elsewhere".to_owned();
    for result in [fixture.run_up(&[]).await, fixture.run_down().await] {
        assert!(result.unwrap_err().message.contains("the settings select elsewhere"));
    }
    assert!(fixture.environment.injector.take_calls().is_empty() && fixture.get_state_path().exists());
}

#[tokio::test(start_paused = true)]
async fn without_confirmation_down_deletes_nothing() {
    let fixture = EngineFixture {
        confirms: false,
        ..EngineFixture::default()
    };
    fixture.run_up(&[]).await.unwrap();
    assert!(fixture.run_down().await.unwrap_err().message.contains("lab-worker-2"));
    assert_eq!(fixture.run_plan(&[]).await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs root, to mount a small disk"]
async fn full_disk_changes_nothing_and_leaves_the_state_intact() {
    let fixture = EngineFixture::default();
    let (home, sh) = (fixture.directory.path().join("home"), |script: &str| {
        std::process::Command::new("sh")
            .args(["-ec", script])
            .current_dir(&fixture.directory)
            .output()
            .unwrap()
    });
    assert!(sh("mkdir home; mount -t tmpfs -o size=1m small home").status.success());
    let first = fixture.run_up(&[]).await;
    let (before, state) = (
        fixture.get_inventory().await,
        std::fs::read(fixture.get_state_path()).ok(),
    );
    sh("cat /dev/zero >home/ballast");
    let refused = fixture.run_up(&["pools.worker.count=3"]).await;
    let is_unchanged = (
        fixture.get_inventory().await,
        std::fs::read(fixture.get_state_path()).ok(),
    ) == (before, state);
    let resumed = fs::remove(&home.join("ballast")).and(fixture.run_up(&["pools.worker.count=3"]).await);
    sh("umount -l home");
    assert!(
        first.is_ok() && is_unchanged && resumed.is_ok(),
        "{first:?} {resumed:?}"
    );
    assert!(refused.unwrap_err().message.contains("No space left"));
}
