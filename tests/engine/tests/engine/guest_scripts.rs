//! The engine's scripts, run by a real shell with fakes of the programs of an RPM system or of NetworkManager.

use std::process::Command;

use kprov_engine::commands;
use kprov_test_engine::EngineFixture;

/// Returns the last script of `machine` that contains `fragment`.
fn find_script(fixture: &EngineFixture, machine: &str, fragment: &str) -> String {
    let scripts = fixture.environment.guests.get(machine).scripts;
    scripts.into_iter().rfind(|script| script.contains(fragment)).unwrap()
}

/// Runs `script` with absolute paths redirected to the fixture's directory, and returns its standard output.
fn run_script(fixture: &EngineFixture, fakes: &str, script: &str) -> String {
    let script = script.replace("/etc/", "./etc/").replace("/var/", "./var/");
    let output = Command::new("sh")
        .args(["-euc", &format!("{fakes}\n{script}")])
        .current_dir(&fixture.directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test(start_paused = true)]
async fn stock_machine_installs_only_the_packages_of_its_services_and_the_modules_of_its_kernel() {
    let fixture = EngineFixture::default();
    let install = async |services: &str| {
        fixture.run_up(&[services]).await.unwrap();
        let script = find_script(&fixture, "lab-tools-1", "RPM_PACKAGES");
        run_script(&fixture, include_str!("scripts/enterprise-linux.sh"), &script)
    };
    assert_eq!(
        install("pools.tools.services=[dns]").await,
        "dnsmasq\nkernel-modules-extra-6.12.0\n"
    );
    assert_eq!(
        install("pools.tools.services=[dns, balancer]").await,
        "dnsmasq\nhaproxy\nkernel-modules-extra-6.12.0\n"
    );
    let baked = find_script(&fixture, "lab-bake", "RPM_PACKAGES");
    assert!(!baked.contains("busybox"), "{baked}");
}

#[tokio::test(start_paused = true)]
async fn service_without_a_package_on_enterprise_linux_is_refused() {
    let fixture = EngineFixture::default();
    let request = fixture.build_request(&["pools.tools.services=[registry]", "pools.tools.os=rocky-9"]);
    let error = commands::validate_cluster(&fixture.build_engine(), &request).unwrap_err();
    assert!(format!("{error:?}").contains("pools.tools.os: builtin"), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn seal_removes_the_network_configuration_of_the_machine_that_bakes() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let script = find_script(&fixture, "lab-bake", "poweroff");
    let (script, _) = script.split_once("systemctl stop").unwrap();
    let script = format!("{script}\ngrep -rl . etc");
    assert_eq!(
        run_script(&fixture, include_str!("scripts/baked-network.sh"), &script),
        "etc/sysconfig/network-scripts/ifcfg-lo\n"
    );
}

#[tokio::test(start_paused = true)]
async fn boot_data_renames_no_interface() {
    let fixture = EngineFixture::default();
    fixture.run_up(&[]).await.unwrap();
    let boot_data = fixture.environment.guests.get("lab-worker-1").boot_data;
    assert!(boot_data.contains("macaddress") && !boot_data.contains("set-name"));
}

#[tokio::test(start_paused = true)]
async fn network_manager_takes_no_route_or_name_server_from_an_additional_network() {
    let fixture = EngineFixture::default();
    fixture.run_up(&["pools.worker.networks=[storage]"]).await.unwrap();
    let script = find_script(&fixture, "lab-worker-1", "nmcli");
    let script = &script[script.find("if command -v nmcli").unwrap()..];
    let (script, _) = script.split_once("\nfi\n").unwrap();
    assert_eq!(
        run_script(
            &fixture,
            include_str!("scripts/network-manager.sh"),
            &format!("{script}\nfi")
        ),
        "additional ipv4.never-default yes ipv4.ignore-auto-dns yes ipv4.may-fail yes\n"
    );
}
