//! Digests on which cached images and installed add-ons depend.

use expect_test::expect;
use kprov_core::id::ImageId;
use kprov_distros::{Kubeadm, Rke2};
use kprov_model::Bootstrapper;
use kprov_model::layout::Layout;
use serde_json::{Value, json};

use crate::fixture::AddonFixture;
use crate::rendering::find_file;

/// Returns the layout in the state file that 0.1.0 wrote.
pub fn load_golden_layout() -> Layout {
    let mut state: Value = serde_json::from_str(include_str!("../../../golden/0.1.0/state.json")).unwrap();
    serde_json::from_value(state["layout"].take()).unwrap()
}

/// A recipe's serialized form is an input of the image ID, so a change makes every user bake the node image again.
/// Existing bundles remain usable, since a bundle lists its images in a manifest.
#[test]
fn each_recipe_has_its_golden_digest() {
    let mut layout = load_golden_layout();
    let mut digests = String::new();
    for (distro, version, source, runtime) in [
        (&Kubeadm as &dyn Bootstrapper, "1.34.3", "packages", "containerd"),
        (&Kubeadm, "1.33.4", "packages", "containerd"),
        (&Kubeadm, "1.34.3", "upstream", "containerd"),
        (&Kubeadm, "1.34.3", "upstream", "cri-o"),
        (&Rke2, "1.34.3+rke2r1", "upstream", "containerd"),
    ] {
        layout.software.version = version.to_owned();
        layout.software.source = source.to_owned();
        layout.software.runtime = runtime.to_owned();
        let digest = ImageId::of(&distro.build_recipe(&layout).unwrap());
        digests += &format!("{} {version} {source} {runtime} {digest}\n", distro.get_profile().name);
    }
    expect![[r#"
        kubeadm 1.34.3 packages containerd e6b248378599d3e384ba2ff6e7146a79
        kubeadm 1.33.4 packages containerd c5eb857679a2f54d4e2cc1504ae8d821
        kubeadm 1.34.3 upstream containerd 9984483db31a14c36e49f1dca77bd150
        kubeadm 1.34.3 upstream cri-o d84ec729bf8099e5fc9c199c890e2495
        rke2 1.34.3+rke2r1 upstream containerd c460533348fa8211770dcb787e2d91e0
    "#]]
    .assert_eq(&digests);
}

/// With another digest, every installed add-on would be applied again.
#[test]
#[ignore = "needs kube-apiserver"]
fn an_addon_of_release_0_1_0_is_current_and_can_be_removed() {
    let fixture = AddonFixture::default();
    // The order of the keys is an input of the digest.
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": "settings" },
        "data": { "key": "listed" },
    });
    fixture.write_objects("app.yaml", &[manifest]);
    fixture.write_addons(json!({ "manifests": { "app": "app.yaml" } }));
    fixture.run_addons("apply").assert_success();
    let notes_path = find_file(&fixture.kprov, "*/notes.json");
    std::fs::write(notes_path, include_str!("../../../golden/0.1.0/notes.json")).unwrap();

    assert_eq!(fixture.run_addons_json("apply")["actions"], json!([]));
    fixture.run_addons("remove app --yes").assert_success();
    assert_eq!(fixture.find_uid("v1/ConfigMap default/settings"), None);
}
