//! The manual, the examples, and the files that `init` writes.

use std::path::{Path, PathBuf};

use kprov_test_harness::{Kprov, get_built_path, run};

/// The YAML blocks of the other pages refer to hypothetical files or backends.
const PAGES: [&str; 9] = [
    "README.md",
    "docs/addons.md",
    "docs/kubeadm.md",
    "docs/lab.md",
    "docs/libvirt.md",
    "docs/okd.md",
    "docs/qemu.md",
    "docs/rke2.md",
    "docs/vsphere.md",
];

fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn cluster_files_in_the_docs_are_valid() {
    let mut block_count = 0;
    for page in PAGES {
        let markdown = std::fs::read_to_string(get_repository_root().join(page)).unwrap();
        for block in markdown.split("```yaml\n").skip(1) {
            let kprov = Kprov::default().with_file(block.split("```").next().unwrap());
            kprov.with_plugins().run(&["validate"]);
            block_count += 1;
        }
    }
    assert!(block_count >= PAGES.len());
}

#[test]
fn example_layouts_are_independent_of_whitespace_and_letter_case() {
    let files = std::fs::read_dir(get_repository_root().join("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<String> = files
        .filter(|path| path.is_file())
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    assert_eq!(examples.len(), 6);
    for text in examples {
        let kprov = Kprov::default().with_plugins().with_file(&text);
        let expected_layout = kprov.json(&["validate"]);
        let uppercase_values = text
            .replace("distro: rke2", "distro: RKE2")
            .replace("distro: okd", "distro: OKD")
            .replace("backend: libvirt", "backend: Libvirt");
        for variant in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "  \n\n"),
            text.trim_end().to_owned(),
            text.replace("GiB", " gb"),
            uppercase_values,
        ] {
            kprov.write_file(&variant);
            assert_eq!(kprov.json(&["validate"]), expected_layout, "{variant}");
        }
        let utf16: Vec<u8> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        std::fs::write(kprov.dir().join("kprov.yaml"), utf16).unwrap();
        kprov
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains("UTF-8");
    }
}

#[test]
fn init_writes_a_valid_file_and_overwrites_no_file() {
    for (backend, distro) in [("qemu", "kubeadm"), ("libvirt", "okd"), ("vsphere", "RKE")] {
        let kprov = Kprov::default().with_plugins();
        kprov.run(&["init", "--backend", backend, "--distro", distro]);
        kprov
            .try_run(&["init"])
            .assert_exit_code(2)
            .assert_output_contains("kprov.yaml already exists");
        if backend == "vsphere" {
            let text = std::fs::read_to_string(kprov.dir().join("kprov.yaml")).unwrap();
            assert!(text.contains("# url: "), "{text}");
        } else {
            assert_eq!(kprov.json(&["validate"])["distro"], distro);
        }
    }
}

#[test]
fn reference_page_is_up_to_date() {
    let kprov = Kprov::default();
    run(kprov
        .build_host_command(get_built_path("examples/manual"))
        .args(["reference", "reference.md"]));
    let generated = std::fs::read_to_string(kprov.dir().join("reference.md")).unwrap();
    let committed = std::fs::read_to_string(get_repository_root().join("docs/reference.md")).unwrap();
    assert!(generated == committed, "run `cargo xtask reference`");
}
