//! Unusual arguments work, and invalid ones fail with a specific error before anything changes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use kprov_test_harness::{CommandOutput, Kprov, run};
use serde_json::Value;

use crate::blank_guests::{UP, create_kprov, write_project};

#[test]
fn non_utf8_path_is_accepted() {
    let kprov = Kprov::default();
    for (arguments, name) in [
        (&["init", "-f"][..], b"caf\xe9.yaml".as_slice()),
        (&["render"], b"caf\xe9"),
    ] {
        CommandOutput::of(kprov.command(arguments).arg(OsStr::from_bytes(name))).assert_success();
        assert!(kprov.dir().join(OsStr::from_bytes(name)).exists());
    }
}

#[test]
fn render_rejects_a_file_as_its_output_directory() {
    Kprov::default()
        .with_file("name: lab")
        .try_run(&["render", "kprov.yaml"])
        .assert_exit_code(2)
        .assert_output_contains("not an empty directory");
}

#[test]
fn verbose_can_be_repeated() {
    Kprov::default().run(&["-vvv", "validate"]);
}

#[test]
fn json_format_applies_to_errors() {
    let output = Kprov::default()
        .try_run(&["-o", "json", "--name", "absent", "status"])
        .assert_exit_code(1);
    let error = serde_json::from_str::<Value>(&output.stdout).unwrap()["error"].take();
    assert!(
        error["kind"] == "not_found" && error["message"] == "there is no cluster named absent",
        "{error}"
    );
    assert_eq!(error["help"], "create it with `kprov up`");
}

#[test]
fn unexpanded_tilde_creates_no_directory() {
    let kprov = Kprov::default().env("KPROV_HOME", "~/state");
    kprov
        .try_run(&["down"])
        .assert_exit_code(2)
        .assert_output_contains("$HOME");
    assert!(!kprov.dir().join("~").exists());
}

#[test]
#[ignore = "needs QEMU"]
fn timings_overwrites_only_a_trace_file() {
    let kprov = create_kprov();
    write_project(kprov.dir(), "");
    for option in [
        "--timings=kprov.yaml",
        "--timings=kprov.yaml/trace",
        "--timings=/proc/trace",
    ] {
        kprov
            .try_run(&[&UP[..], &[option]].concat())
            .assert_exit_code(2)
            .assert_output_contains("--timings=FILE");
        assert!(!kprov.dir().join("home").exists());
    }
    for _ in 0..2 {
        kprov
            .run(&[&UP[..], &["--timings"]].concat())
            .assert_output_contains("kprov-trace.json");
    }
}

#[test]
fn image_load_rejects_an_incomplete_archive() {
    let kprov = Kprov::default().with_file("name: lab");
    let script = include_str!("scripts/create-archives.sh");
    run(kprov.build_host_command("sh").args(["-ec", script]));
    for file in ["kprov.yaml", "truncated.tar", "truncated.tar.gz", "no-manifest.tar"] {
        kprov
            .try_run(&["image", "load", file])
            .assert_exit_code(2)
            .assert_output_contains("not a complete image archive");
    }
    for file in ["complete.tar", "complete.tar.gz"] {
        kprov
            .try_run(&["image", "load", file])
            .assert_exit_code(1)
            .assert_output_contains("no cluster named lab");
    }
}
