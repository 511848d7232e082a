//! Output that must not change by accident. A changed file is delivered to every existing machine, and a changed image
//! ID causes a new bake. After an intended change, `UPDATE_EXPECT=1` rewrites the golden files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use expect_test::expect_file;
use kprov_test_harness::{Kprov, run};
use serde_json::json;

fn get_golden_path(example: &str, extension: &str) -> String {
    format!(
        "{}/../golden/examples/{example}.{extension}",
        env!("CARGO_MANIFEST_DIR")
    )
}

/// Each example's name, and a `Kprov` that has it as its file.
fn list_examples() -> Vec<(String, Kprov)> {
    let paths = kprov_core::fs::entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")).unwrap();
    let mut examples = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let kprov = Kprov::default()
            .with_plugins()
            .with_file(&std::fs::read_to_string(path).unwrap());
        // The user's public keys would be rendered.
        let home = kprov.dir().to_owned();
        examples.push((
            path.file_stem().unwrap().to_string_lossy().into_owned(),
            kprov.env("HOME", home),
        ));
    }
    assert!(!examples.is_empty());
    examples
}

#[test]
fn each_example_resolves_to_its_golden_layout() {
    for (name, kprov) in list_examples() {
        expect_file![get_golden_path(&name, "json")].assert_eq(&kprov.run(&["-o", "json", "validate"]).stdout);
    }
}

/// The files in `host/addons` are the input of each add-on's digest.
#[test]
fn each_example_renders_its_golden_files() {
    for (name, kprov) in list_examples() {
        let second_render = render_files(&kprov, "second");
        let mut paths_by_content: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        for (path, content) in render_files(&kprov, "first") {
            paths_by_content
                .entry(mask_random_lines(&content, &second_render[&path]))
                .or_default()
                .push(path);
        }
        let mut sections = Vec::new();
        for (content, paths) in paths_by_content {
            let headers: String = paths.iter().map(|path| format!("==> {}\n", path.display())).collect();
            sections.push(headers + &content);
        }
        sections.sort();
        expect_file![get_golden_path(&name, "txt")].assert_eq(&sections.join("\n"));
    }
}

fn render_files(kprov: &Kprov, output_directory: &str) -> BTreeMap<PathBuf, String> {
    kprov.run(&["render", output_directory]);
    let mut files = BTreeMap::new();
    for path in run(kprov
        .build_host_command("find")
        .args([output_directory, "-type", "f", "-printf", "%P\n"]))
    .lines()
    {
        let mut content = std::fs::read_to_string(kprov.dir().join(output_directory).join(path)).unwrap();
        // Even its length is random.
        if content.starts_with("-----BEGIN CERTIFICATE-----") {
            content = "<certificate>\n".to_owned();
        }
        files.insert(PathBuf::from(path), content);
    }
    files
}

/// A line that differs between two renders is derived from a new key.
fn mask_random_lines(first: &str, second: &str) -> String {
    let lines = first.split_inclusive('\n').zip(second.split_inclusive('\n'));
    lines
        .map(|(line, other_line)| if line == other_line { line } else { "<random>\n" })
        .collect()
}

/// With another ID, every user's next `up` bakes the node image again.
#[test]
#[ignore = "needs QEMU and the baked image"]
fn the_default_image_has_its_golden_id() {
    let kprov = Kprov::default().with_file("network: { egress: false }");
    assert_eq!(
        kprov.json(&["image", "build"])["ids"],
        json!(["1d6b34c493c637b70e72a53722867b0b"])
    );
}
