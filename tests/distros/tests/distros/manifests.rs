//! The ownership of manifests' objects, and the input that manifests accept.

use std::fs;

use kprov_test_distros::{build_object, get_text};
use kprov_test_harness::Kprov;
use serde_json::{Value, json};

use crate::fixture::{AddonFixture, CLUSTER_ROLE, build_cluster_role, build_config_map};
use crate::rendering::find_file;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[test]
#[ignore = "needs kube-apiserver"]
fn an_object_is_deleted_only_by_its_uid_and_only_once_no_addon_lists_it() {
    let fixture = AddonFixture::default();
    let [first, moved, shared] = ["first", "moved", "shared"].map(build_config_map);
    let role = build_cluster_role("reader");
    let role_reference = format!("{CLUSTER_ROLE} reader");
    let references = [
        "v1/ConfigMap default/moved",
        "v1/ConfigMap default/shared",
        &role_reference,
    ];
    fixture.write_objects("a.yaml", &[first.clone(), shared.clone()]);
    fixture.write_objects("b.yaml", &[moved.clone(), shared.clone()]);
    fixture.write_objects("c.yaml", &[role]);
    fixture.write_addons(json!({ "manifests": { "a": "a.yaml", "b": "b.yaml", "c": "c.yaml" } }));
    fixture.run_addons("apply").assert_success();
    let expected_uids = fixture.get_uids(&references);

    // None of these changes deletes anything, so none needs `--yes`.
    fixture.write_objects("a.yaml", &[first, moved]);
    fixture.write_objects("b.yaml", &[shared]);
    let with_namespace = json!({ "path": "c.yaml", "namespace": "kube-public" });
    for name in ["a", "renamed"] {
        fixture.write_addons(json!({ "manifests": { name: "a.yaml", "b": "b.yaml", "c": with_namespace } }));
        fixture.run_addons("apply").assert_success();
        assert_eq!(fixture.get_uids(&references), expected_uids);
        assert_eq!(fixture.run_addons_json("apply")["actions"], json!([]));
    }

    let edited = fixture.api.get_object(references[0]);
    fixture
        .api
        .patch_object(&edited, json!({ "data": { "added": "at run time" } }))
        .unwrap();
    assert_eq!(fixture.run_addons_json("apply")["actions"], json!([]));
    for value in [json!("edited"), Value::Null] {
        fixture
            .api
            .patch_object(&edited, json!({ "data": { "key": value } }))
            .unwrap();
        assert_eq!(
            fixture.run_addons_json("apply")["actions"][0]["reason"],
            "ConfigMap default/moved was edited"
        );
        assert_eq!(
            fixture.api.get_object(references[0])["data"],
            json!({ "added": "at run time", "key": "listed" })
        );
    }

    fixture.replace_config_map("v1/ConfigMap default/first");
    fs::remove_file(fixture.kprov.dir().join("a.yaml")).unwrap();
    let data_loss = fixture.run_addons_json("remove renamed --yes")["data_loss"].take();
    assert_eq!(data_loss, json!(["ConfigMap default/moved of the add-on renamed"]));
    assert_eq!(
        fixture.api.get_object("v1/ConfigMap default/first")["data"]["key"],
        "foreign"
    );
    fixture.run_addons("remove --yes").assert_success();
    assert_eq!(
        references.map(|reference| fixture.find_uid(reference)),
        [None, None, None]
    );
}

#[test]
#[ignore = "needs kube-apiserver"]
fn one_file_never_uninstalls_the_addons_of_another() {
    let fixture = AddonFixture::default();
    let write_project = |directory: &str, addon_names: &[&str]| {
        let manifests: Value = addon_names.iter().map(|name| (*name, format!("{name}.yaml"))).collect();
        fixture.write_file(
            &format!("{directory}/kprov.yaml"),
            &json!({ "addons": { "manifests": manifests } }).to_string(),
        );
    };
    for (directory, addon_names) in [("web", ["app", "cache"]), ("db", ["app", "backup"])] {
        for name in addon_names {
            fixture.write_objects(
                &format!("{directory}/{name}.yaml"),
                &[build_config_map(&format!("{directory}-{name}"))],
            );
        }
        write_project(directory, &addon_names);
        fixture
            .run_addons(&format!("apply --yes --file {directory}/kprov.yaml"))
            .assert_success();
    }
    let list_names = || -> Vec<String> {
        let config_maps = fixture.api.list_objects("v1/ConfigMap default/");
        config_maps
            .iter()
            .map(|config_map| get_text(&config_map["metadata"]["name"]).to_owned())
            .collect()
    };
    fixture
        .run_addons("apply --yes")
        .assert_exit_code(2)
        .assert_output_contains("needs a cluster file");
    fixture
        .run_addons("remove --yes")
        .assert_exit_code(2)
        .assert_output_contains("needs a cluster file");
    fixture
        .run_addons("remove cache --yes --file db/kprov.yaml")
        .assert_exit_code(2)
        .assert_output_contains("there is no add-on `cache`");
    assert_eq!(list_names(), ["db-app", "db-backup", "web-app", "web-cache"]);

    fs::rename(fixture.kprov.dir().join("web"), fixture.kprov.dir().join("moved")).unwrap();
    assert_eq!(
        fixture.run_addons_json("apply --yes --file db/kprov.yaml")["actions"],
        json!([])
    );
    assert_eq!(
        fixture.run_addons_json("apply --file moved/kprov.yaml")["actions"],
        json!([])
    );
    write_project("moved", &["app"]);
    fixture
        .run_addons("apply --file moved/kprov.yaml")
        .assert_exit_code(2)
        .assert_output_contains("ConfigMap default/web-cache");
    fixture
        .run_addons("remove --yes --file moved/kprov.yaml")
        .assert_success();
    assert_eq!(list_names(), ["db-app", "db-backup"]);

    fs::remove_dir_all(fixture.kprov.dir().join("db")).unwrap();
    fixture
        .run_addons("remove backup --yes --file moved/kprov.yaml")
        .assert_success();
    assert_eq!(list_names(), ["db-app"]);
}

#[test]
#[ignore = "needs kube-apiserver"]
fn the_newest_storage_class_is_the_only_default_and_local_is_the_fallback() {
    const CLASS: &str = "storage.k8s.io/v1/StorageClass";
    const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
    let fixture = AddonFixture::default();
    let build_class = |name: &str, provisioner: &str| {
        let fields = json!({ "metadata": { "annotations": { IS_DEFAULT: "true" } }, "provisioner": provisioner });
        build_object(&format!("{CLASS} {name}"), fields)
    };
    let list_defaults = || -> Vec<String> {
        let classes = fixture
            .api
            .list_objects(CLASS)
            .into_iter()
            .map(|mut class| class["metadata"].take());
        let defaults = classes.filter(|metadata| metadata["annotations"][IS_DEFAULT] == "true");
        defaults
            .map(|metadata| get_text(&metadata["name"]).to_owned())
            .collect()
    };
    let apply_classes = |addon_names: &[&str]| {
        let manifests: Value = addon_names.iter().map(|name| (*name, format!("{name}.yaml"))).collect();
        fixture.write_addons(json!({ "manifests": manifests }));
        fixture.run_addons("apply --yes").assert_success();
        assert_eq!(fixture.run_addons_json("apply")["actions"], json!([]));
        list_defaults()
    };
    for name in ["vsphere", "ceph"] {
        fixture.write_objects(&format!("{name}.yaml"), &[build_class(name, "example.test/csi")]);
    }
    assert_eq!(apply_classes(&["vsphere"]), ["vsphere"]);
    // Version 0.1.0 made `local` a second default, after vSphere's.
    fixture.api.create_object(&build_class("local", "kprov/local")).unwrap();
    assert_eq!(apply_classes(&["vsphere"]), ["vsphere"]);
    assert_eq!(apply_classes(&["vsphere", "ceph"]), ["ceph"]);
    assert_eq!(apply_classes(&["vsphere"]), ["vsphere"]);
    assert_eq!(apply_classes(&["vsphere", "ceph"]), ["ceph"]);
    assert_eq!(apply_classes(&["ceph"]), ["ceph"]);
    assert_eq!(apply_classes(&[]), ["local"]);
}

#[test]
#[ignore = "needs kube-apiserver"]
fn an_error_quotes_no_value_of_a_secret() {
    let fixture = AddonFixture::default();
    fixture
        .api
        .apply_fields("v1/Secret default/existing", json!({ "stringData": { "pin": "old" } }));
    fixture.write_addons(json!({ "manifests": { "app": "app.yaml" } }));
    for name in ["existing", "new"] {
        let build_secret = |fields: Value| [build_object(&format!("v1/Secret {name}"), fields)];
        fixture.write_objects("app.yaml", &build_secret(json!({ "stringData": { "pin": 918273 } })));
        let output = fixture
            .run_addons("apply --yes")
            .assert_exit_code(2)
            .assert_output_contains("`stringData.pin` of Secret");
        assert!(!output.stderr.contains("918273"), "{output:?}");

        // `run_addons` asserts that no output has the word canary. The second value is its Base64.
        let metadata = json!({ "annotations": { LAST_APPLIED: "canary" } });
        fixture.write_objects(
            "app.yaml",
            &build_secret(json!({ "metadata": metadata, "data": { "pin": "Y2FuYXJ5" }, "typo": 1 })),
        );
        let output = fixture
            .run_addons("apply --yes")
            .assert_exit_code(1)
            .assert_output_contains("the API server refused")
            .assert_output_contains("typo");
        assert!(!output.stderr.contains("Y2FuYXJ5"), "{output:?}");
    }
    assert_eq!(
        fixture.api.get_object("v1/Secret default/existing")["data"]["pin"],
        "b2xk"
    );
}

fn create_project(manifest: &Value) -> Kprov {
    let kprov = Kprov::default().with_file("addons: { manifests: { app: app } }");
    fs::create_dir(kprov.dir().join("app")).unwrap();
    fs::write(kprov.dir().join("app/0.json"), manifest.to_string()).unwrap();
    kprov
}

#[test]
fn render_flattens_nested_lists_and_masks_the_last_applied_configuration() {
    let secret = json!({ "metadata": { "name": "login", "annotations": { LAST_APPLIED: "canary" } } });
    let secrets = json!({ "apiVersion": "v1", "kind": "SecretList", "items": [secret] });
    let config_maps = json!({ "apiVersion": "v1", "kind": "ConfigMapList", "items": [build_config_map("settings")] });
    let kprov = create_project(&json!({ "apiVersion": "v1", "kind": "List", "items": [secrets, config_maps] }));
    kprov.run(&["render", "out"]);
    let rendered = fs::read_to_string(find_file(&kprov, "*/addons/app.json")).unwrap();
    let objects = serde_json::from_str::<Value>(&rendered).unwrap()[0]["objects"].take();
    assert_eq!([&objects[0]["kind"], &objects[1]["kind"]], ["Secret", "ConfigMap"]);
    assert!(!rendered.contains("canary"), "{rendered}");
}

#[test]
fn an_object_name_with_a_slash_is_rejected() {
    let kprov = create_project(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a/b" } }));
    kprov
        .try_run(&["validate"])
        .assert_exit_code(2)
        .assert_output_contains("`metadata.name` \"a/b\"");
}

#[test]
fn a_directory_is_limited_to_5000_manifests_and_a_kubeconfig_to_16_mib() {
    let kprov = create_project(&build_config_map("settings"));
    let add_file = |index: usize| fs::write(kprov.dir().join(format!("app/{index}.yaml")), "").unwrap();
    for index in 1..5000 {
        add_file(index);
    }
    kprov.run(&["validate"]);
    add_file(5000);
    kprov
        .try_run(&["validate"])
        .assert_exit_code(2)
        .assert_output_contains("over the limit of 5000 files");

    fs::File::create(kprov.dir().join("kubeconfig"))
        .unwrap()
        .set_len((16 << 20) + 1)
        .unwrap();
    kprov
        .try_run(&["addons", "remove", "--kubeconfig", "kubeconfig"])
        .assert_exit_code(2)
        .assert_output_contains("over the limit of 16 MiB");
}
