//! Finding plug-ins, and files that cannot be loaded.

use std::fs;
use std::path::{Path, PathBuf};

use kprov_core::plugin;
use tempfile::tempdir;

use crate::support::{compile_load_marker, compile_stub, get_memory_library};

/// Asserts that loading fails with an error that names `library`, contains all `fragments`, and has help text.
#[track_caller]
fn assert_load_fails(name: &str, library: &Path, fragments: &[&str]) {
    let error = plugin::load(name, library).err().expect("the library must not load");
    let text = error.to_string();
    assert!(
        text.contains(&*library.to_string_lossy()) && error.fix.is_some(),
        "{text}"
    );
    assert!(
        fragments.iter().all(|fragment| text.contains(fragment)),
        "{fragments:?} are not all in: {text}"
    );
}

#[test]
fn unknown_fields_and_notices_are_ignored() {
    let directory = tempdir().unwrap();
    assert_eq!(
        plugin::load("stub", &compile_stub(directory.path(), "plugin.c", &[]))
            .unwrap()
            .about()
            .version,
        "9"
    );
}

#[test]
fn other_abi_version_is_rejected() {
    for (version, fix) in [(0, "rebuild the plug-in"), (2, "upgrade kprov")] {
        let directory = tempdir().unwrap();
        let library = compile_stub(directory.path(), "plugin.c", &[&format!("-DVERSION={version}")]);
        assert_load_fails(
            "stub",
            &library,
            &[&format!("ABI version {version}, and this kprov has version 1"), fix],
        );
    }
}

#[test]
fn library_without_an_entry_is_rejected() {
    let directory = tempdir().unwrap();
    assert_load_fails(
        "stub",
        &compile_stub(directory.path(), "helper.c", &[]),
        &["is not a kprov plug-in", "export_backend!"],
    );
}

#[test]
fn non_elf_file_is_rejected() {
    let directory = tempdir().unwrap();
    let file = directory.path().join(plugin::file_name("stub"));
    for content in [String::new(), "<html>404</html>\n".repeat(20)] {
        fs::write(&file, content).unwrap();
        assert_load_fails("stub", &file, &["is not a shared library"]);
    }
}

#[test]
fn truncated_library_is_rejected() {
    let directory = tempdir().unwrap();
    let file = directory.path().join(plugin::file_name("memory"));
    let content = fs::read(get_memory_library()).unwrap();
    fs::write(&file, &content[..content.len() / 10]).unwrap();
    assert_load_fails("memory", &file, &["truncated"]);
}

#[test]
fn missing_dependency_is_named() {
    let directory = tempdir().unwrap();
    let helper_directory = tempdir().unwrap();
    let helper = compile_stub(helper_directory.path(), "helper.c", &["-Wl,-soname,libhypervisor.so.0"]);
    let library = compile_stub(
        directory.path(),
        "plugin.c",
        &["-DNEEDS_HELPER", helper.to_str().unwrap()],
    );
    assert_load_fails(
        "stub",
        &library,
        &["needs the library libhypervisor.so.0, which is not installed"],
    );
}

#[test]
fn a_missing_symbol_is_found_before_any_call() {
    let directory = tempdir().unwrap();
    assert_load_fails(
        "stub",
        &compile_stub(directory.path(), "plugin.c", &["-DNEEDS_HELPER"]),
        &["undefined symbol: helper"],
    );
}

#[test]
fn renamed_file_is_rejected() {
    let directory = tempdir().unwrap();
    let renamed = directory.path().join(plugin::file_name("other"));
    std::os::unix::fs::symlink(get_memory_library(), &renamed).unwrap();
    assert_load_fails(
        "other",
        &renamed,
        &["not a kprov plug-in for the backend `other`", "renamed"],
    );
}

#[test]
fn mismatched_backend_name_is_rejected() {
    let directory = tempdir().unwrap();
    let library = compile_stub(directory.path(), "plugin.c", &["-DNAME=\"other\""]);
    assert_load_fails("stub", &library, &["calls its backend `other`, not `stub`"]);
}

#[test]
fn invalid_json_reply_is_rejected() {
    let directory = tempdir().unwrap();
    assert_load_fails(
        "stub",
        &compile_stub(directory.path(), "plugin.c", &["-DREPLY=\"{\""]),
        &["cannot decode its reply"],
    );
}

#[test]
fn first_directory_takes_precedence_and_other_files_are_ignored() {
    let root = tempdir().unwrap();
    let directories = ["absent", "first", "second"].map(|directory| root.path().join(directory));
    for file in [
        "first/libkprov_backend_my_cloud.so",
        "first/libkprov_backend_my_cloud.d",
        "first/libkprov_backend_.so",
        "first/libkprov_backend_Capital.so",
        "first/libkprov_backend_directory.so/file",
        "second/libkprov_backend_my_cloud.so",
        "second/libkprov_backend_a.so",
    ] {
        kprov_core::fs::write_private(&root.path().join(file), "").unwrap();
    }
    let plugin_a = directories[2].join("libkprov_backend_a.so");
    let cloud_plugin = directories[1].join("libkprov_backend_my_cloud.so");
    assert_eq!(
        plugin::installed(&directories),
        [
            ("a".to_owned(), plugin_a),
            ("my-cloud".to_owned(), cloud_plugin.clone())
        ]
    );
    assert_eq!(plugin::find("my-cloud", &directories), Some(cloud_plugin));
    for name in ["b", "", "my_cloud", "directory.so/../../second/libkprov_backend_a"] {
        assert_eq!(plugin::find(name, &directories), None, "{name}");
    }
}

#[test]
fn searching_loads_no_library() {
    let directory = tempdir().unwrap();
    let marker_file = compile_load_marker(directory.path());
    let directories = [directory.path().to_owned()];
    assert_eq!(plugin::installed(&directories).len(), 1);
    let library = plugin::find("stub", &directories).unwrap();
    assert!(!marker_file.exists());
    assert!(
        plugin::load("stub", &library).is_err() && marker_file.exists(),
        "loading the library must create the marker file"
    );
}

#[test]
fn the_search_path_ends_with_the_data_directory_and_the_installation() {
    let exe = std::env::current_exe().unwrap();
    let packaged = exe.ancestors().nth(2).unwrap().join("lib/kprov");
    assert!(plugin::search_path(Path::new("/data")).ends_with(&[PathBuf::from("/data/plugins"), packaged]));
    assert!(
        plugin::search_path(Path::new("relative"))
            .iter()
            .all(|directory| directory.is_absolute())
    );
}
