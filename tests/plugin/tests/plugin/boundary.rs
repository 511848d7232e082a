//! The values that cross the plug-in boundary, and panics, which must not.

use std::io::Read;
use std::sync::{Arc, Mutex};

use kprov_backend_memory::{Fault, Memory};
use kprov_core::id::ImageId;
use kprov_core::progress::{self, Update};
use kprov_core::provider::{Demand, DiskFormat, Finding, ImageSpec};
use kprov_core::{Backend, ErrorKind, plugin};
use kprov_test_harness::get_built_path;
use serde_json::json;
use tokio::sync::Notify;
use tracing::Level;

use crate::support::{build_config, load_memory_plugin};

#[test]
fn metadata_and_capabilities_are_preserved() {
    let direct = Memory::default();
    let loaded = load_memory_plugin();
    assert_eq!(json!(loaded.about()), json!(direct.about()));
    for settings in [json!({}), json!({ "bare": true })] {
        let get_capabilities = |backend: &dyn Backend| {
            backend
                .configure(build_config(settings.clone()))
                .unwrap()
                .capabilities()
        };
        assert_eq!(get_capabilities(loaded.as_ref()), get_capabilities(&direct));
    }
}

#[tokio::test]
async fn errors_keep_their_kind_key_output_and_fix() {
    let direct = Memory::default();
    let loaded = load_memory_plugin();
    let invalid_config = build_config(json!({ "unreachable": true, "wrong_password": true }));
    let error = loaded.configure(invalid_config.clone()).err().unwrap();
    assert_eq!(error.key, ["wrong_password"]);
    assert_eq!(Some(error), direct.configure(invalid_config).err());

    let unreachable_config = build_config(json!({ "unreachable": true }));
    let error = loaded
        .configure(unreachable_config.clone())
        .unwrap()
        .images()
        .await
        .unwrap_err();
    assert!(error.is_retryable() && error.output.is_some());
    assert_eq!(Err(error), direct.configure(unreachable_config).unwrap().images().await);
}

#[tokio::test]
async fn progress_is_routed_to_its_caller() {
    let provider = load_memory_plugin().configure(build_config(json!({}))).unwrap();
    let assert_progress = async |machines| {
        let updates = Arc::new(Mutex::new(Vec::new()));
        let recorded_updates = Arc::clone(&updates);
        let watcher = Arc::new(move |update| recorded_updates.lock().unwrap().push(update));
        let findings = progress::watched(
            watcher,
            provider.diagnose(Demand {
                machines,
                ..Demand::default()
            }),
        )
        .await;
        assert_eq!(findings.unwrap(), [Finding::ok(format!("capacity for {machines}"))]);
        let bytes = Update::Bytes {
            what: "memory".to_owned(),
            done: 1,
            total: Some(2),
        };
        assert_eq!(*updates.lock().unwrap(), [Update::Note("checking".to_owned()), bytes]);
    };
    tokio::join!(assert_progress(1), assert_progress(2), assert_progress(3));
}

#[tokio::test]
async fn logs_are_forwarded_except_verbose_library_events() {
    let file = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt()
        .with_max_level(Level::TRACE)
        .with_ansi(false)
        .with_writer(file.reopen().unwrap())
        .init();
    let provider = load_memory_plugin().configure(build_config(json!({}))).unwrap();
    provider
        .diagnose(Demand {
            machines: 77,
            ..Demand::default()
        })
        .await
        .unwrap();

    let mut log = String::new();
    file.as_file().read_to_string(&mut log).unwrap();
    let forwarded: Vec<&str> = log.lines().filter(|line| line.contains("kprov_core::plugin")).collect();
    let has_event = |level, text| forwarded.iter().any(|line| line.contains(level) && line.contains(text));
    assert!(
        has_event("INFO", "diagnosing machines=77") && has_event("WARN", "a library's warning"),
        "{log}"
    );
    assert!(!has_event("", "verbose library event"), "{log}");
}

#[tokio::test]
async fn dropped_call_is_cancelled_synchronously() {
    let backend = Memory::default();
    let remote = plugin::through_abi(backend.clone()).unwrap();
    let provider = remote.configure(build_config(json!({ "hang_in": "images" }))).unwrap();
    let hang_started = Arc::new(Notify::new());
    let signal = Arc::clone(&hang_started);
    tokio::select! {
        _ = progress::watched(Arc::new(move |_| signal.notify_one()), provider.images()) => panic!("the call ended"),
        () = hang_started.notified() => {}
    }
    assert_eq!(backend.lock_state().hanging_call_count, 0);
    provider.describe().await.unwrap();
    assert_eq!(backend.lock_state().session_count, 1);
    drop(provider);
    assert_eq!(backend.lock_state().session_count, 0);
}

#[tokio::test]
async fn calls_can_be_dropped_at_any_moment() {
    let provider = load_memory_plugin().configure(build_config(json!({}))).unwrap();
    for iteration in 0..1000 {
        let yield_repeatedly = async {
            for _ in 0..iteration % 50 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            biased;
            findings = provider.diagnose(Demand::default()) => assert_eq!(findings.unwrap().len(), 1),
            () = yield_repeatedly => {}
        }
    }
    assert_eq!(provider.describe().await.unwrap().identity, "memory");
}

#[tokio::test]
async fn a_panic_in_an_async_call_is_an_error() {
    // `images` panics in its first poll, and `describe` after it has slept.
    for method in ["images", "describe"] {
        let provider = load_memory_plugin()
            .configure(build_config(json!({ "panic_in": method })))
            .unwrap();
        let error = provider
            .images()
            .await
            .err()
            .or(provider.describe().await.err())
            .unwrap();
        assert_eq!(error.kind, ErrorKind::Failed);
        assert_eq!(
            error.message,
            format!("the plug-in panicked in `{method}`: injected panic in {method}")
        );
        provider.inventory(None).await.unwrap();
    }
}

#[test]
fn a_panic_in_a_sync_call_is_an_error() {
    for method in ["configure", "capabilities"] {
        let error = load_memory_plugin()
            .configure(build_config(json!({ "panic_in": method })))
            .err()
            .unwrap();
        assert_eq!(
            error.message,
            format!("the plug-in panicked: injected panic in {method}")
        );
    }
    let error = plugin::through_abi(Memory::with_fault(Fault::PanicsInAbout))
        .err()
        .unwrap();
    assert!(
        error.message.ends_with("the plug-in panicked: injected panic in about"),
        "{error}"
    );
}

#[tokio::test]
async fn a_panic_in_a_destructor_does_not_abort_the_host() {
    drop(
        load_memory_plugin()
            .configure(build_config(json!({ "panic_in": "drop" })))
            .unwrap(),
    );
    load_memory_plugin()
        .configure(build_config(json!({})))
        .unwrap()
        .describe()
        .await
        .unwrap();
}

#[test]
fn a_panic_in_the_constructor_is_an_error_every_time() {
    let library = get_built_path("examples/libkprov_backend_panicking.so");
    for _ in 0..2 {
        let error = plugin::load("panicking", &library).err().unwrap();
        let expected = format!(
            "starting the plug-in {}: the plug-in panicked: no licence file",
            library.display()
        );
        assert_eq!(error.message, expected);
    }
}

#[tokio::test]
async fn non_utf8_path_is_an_error() {
    use std::os::unix::ffi::OsStrExt;
    let provider = load_memory_plugin().configure(build_config(json!({}))).unwrap();
    let file = std::ffi::OsStr::from_bytes(b"/\xff").into();
    let error = provider
        .ensure_image(ImageSpec {
            id: ImageId::of(&1),
            file,
            format: DiskFormat::Raw,
        })
        .await;
    assert!(error.unwrap_err().message.contains("invalid UTF-8"));
}
