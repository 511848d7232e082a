//! Random sequences of changes to add-ons, on an API server that also holds foreign objects.
//!
//! `KPROV_TEST_SEEDS=N` runs the seeds from 0 to N - 1.

use std::collections::{BTreeMap, BTreeSet};

use kprov_test_distros::get_text;
use serde_json::{Map, Value, json};

use crate::fixture::{AddonFixture, build_claim, build_cluster_role, build_config_map, build_crd};

const STEP_COUNT: usize = 12;
const NAMESPACES: [&str; 2] = ["default", "team"];
/// Manifests may list it too, and then only patch it.
const FOREIGN_CONFIG_MAP: &str = "v1/ConfigMap default/foreign";

/// SplitMix64, so that a seed gives the same sequence in every build.
struct Random(u64);

impl Random {
    fn pick_index(&mut self, length: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % length
    }
}

#[derive(Debug)]
struct Addon {
    name: String,
    is_chart: bool,
    namespace: &'static str,
    objects: Vec<Value>,
}

struct Model {
    random: Random,
    addons: Vec<Addon>,
    unlisted_objects: Vec<Value>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut unlisted_objects = vec![build_crd("Widget"), build_crd("Gadget")];
        for name in ["one", "two", "three"] {
            unlisted_objects.extend([build_claim(name), build_config_map(name), build_cluster_role(name)]);
        }
        Self {
            random: Random(seed),
            addons: Vec::new(),
            unlisted_objects,
        }
    }

    /// Makes one random change, and returns its name.
    fn mutate(&mut self, new_name: String) -> &'static str {
        if self.addons.len() < 2 && !self.unlisted_objects.is_empty() {
            return self.add_addon(new_name);
        }
        let index = self.random.pick_index(self.addons.len());
        match self.random.pick_index(7) {
            0 if !self.unlisted_objects.is_empty() => self.add_addon(new_name),
            0 | 1 => {
                self.addons[index].name = new_name;
                "rename"
            }
            2 => {
                self.addons[index].namespace = NAMESPACES[usize::from(self.addons[index].namespace == NAMESPACES[0])];
                "change namespace"
            }
            3 => {
                self.unlisted_objects.extend(self.addons.remove(index).objects);
                "remove"
            }
            choice => {
                let object_index = self.random.pick_index(self.addons[index].objects.len());
                let object = self.addons[index].objects.remove(object_index);
                let destination = (index + 1) % self.addons.len();
                let change = if choice == 4 {
                    self.unlisted_objects.push(object);
                    "drop object"
                } else {
                    self.addons[destination].objects.push(object);
                    "move object"
                };
                self.addons.retain(|addon| !addon.objects.is_empty());
                change
            }
        }
    }

    fn add_addon(&mut self, name: String) -> &'static str {
        let object_count = self.unlisted_objects.len().min(4);
        let take_object = |_| {
            self.unlisted_objects
                .remove(self.random.pick_index(self.unlisted_objects.len()))
        };
        let objects = (0..object_count).map(take_object).collect();
        let is_chart = self.random.pick_index(2) == 0;
        let namespace = NAMESPACES[self.random.pick_index(2)];
        self.addons.push(Addon {
            name,
            is_chart,
            namespace,
            objects,
        });
        "add"
    }

    fn write_files(&self, fixture: &AddonFixture) {
        let mut charts = Map::new();
        let mut manifests = Map::new();
        for Addon {
            name,
            is_chart,
            namespace,
            objects,
        } in &self.addons
        {
            let settings = json!({ "path": name, "namespace": namespace });
            if *is_chart {
                fixture.write_chart(name, objects);
                charts.insert(name.clone(), settings);
            } else {
                let mut patch = build_config_map("default/foreign");
                patch["data"] = json!({ name: "patched" });
                fixture.write_objects(&format!("{name}/all.yaml"), &[objects.as_slice(), &[patch]].concat());
                manifests.insert(name.clone(), settings);
            }
        }
        fixture.write_addons(json!({ "charts": charts, "manifests": manifests }));
    }

    fn list_references(&self) -> BTreeSet<String> {
        let references = self.addons.iter().flat_map(|addon| {
            addon.objects.iter().map(|object| {
                let [version, kind, name] =
                    [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(get_text);
                let namespace = if version == "v1" {
                    format!("{}/", addon.namespace)
                } else {
                    String::new()
                };
                format!("{version}/{kind} {namespace}{name}")
            })
        });
        references.collect()
    }
}

fn is_retained(reference: &str) -> bool {
    reference.contains("PersistentVolumeClaim") || reference.contains("CustomResourceDefinition")
}

fn run_sequence(seed: u64) {
    let fixture = AddonFixture::default();
    let mut model = Model::new(seed);
    fixture.api.apply_fields("v1/Namespace team", json!({}));
    fixture
        .api
        .apply_fields(FOREIGN_CONFIG_MAP, json!({ "data": { "key": "foreign" } }));
    fixture.api.create_object(&build_claim("team/foreign")).unwrap();
    // Each object that has to exist, with the UID that it has to keep.
    let mut expected_uids: BTreeMap<String, Option<String>> = BTreeMap::new();
    let mut foreign = Vec::from(
        [
            "v1/Namespace team",
            "v1/PersistentVolumeClaim team/foreign",
            FOREIGN_CONFIG_MAP,
        ]
        .map(str::to_owned),
    );
    expected_uids.extend(
        foreign
            .iter()
            .map(|reference| (reference.clone(), fixture.find_uid(reference))),
    );

    for step in 0..=STEP_COUNT {
        let change = if step < STEP_COUNT {
            model.mutate(format!("addon-{step}"))
        } else {
            model.addons.clear();
            "remove all"
        };
        model.write_files(&fixture);
        let context = format!("seed {seed}, step {step}, {change}");
        eprintln!("{context}");
        let data_loss = fixture.run_addons_json("apply --yes")["data_loss"].to_string();

        let listed = model.list_references();
        let is_dropped = |reference: &String, _: &mut Option<String>| {
            !listed.contains(reference) && !is_retained(reference) && !foreign.contains(reference)
        };
        for (reference, _) in expected_uids.extract_if(.., is_dropped) {
            assert_eq!(
                fixture.find_uid(&reference),
                None,
                "{context}: {reference} still exists"
            );
            let name = reference.split_once(' ').unwrap().1;
            assert!(
                data_loss.contains(&format!(" {name} of ")),
                "{context}: {reference} is not in {data_loss}"
            );
        }
        for reference in listed {
            expected_uids
                .entry(reference)
                .or_insert_with_key(|reference| fixture.find_uid(reference));
        }
        for (reference, uid) in &expected_uids {
            assert!(
                uid.is_some() && fixture.find_uid(reference) == *uid,
                "{context}: {reference} was deleted or replaced"
            );
        }
        // Another user creates an object of each CRD that exists.
        for kind in ["Widget", "Gadget"] {
            let reference = format!("example.test/v1/{kind} default/foreign");
            let is_defined = expected_uids
                .keys()
                .any(|defined| defined.contains(&kind.to_lowercase()));
            if is_defined && !foreign.contains(&reference) {
                fixture.api.apply_fields(&reference, json!({}));
                expected_uids.insert(reference.clone(), fixture.find_uid(&reference));
                foreign.push(reference);
            }
        }
    }
    assert_eq!(
        fixture.api.get_object(FOREIGN_CONFIG_MAP)["data"],
        json!({ "key": "foreign" }),
        "seed {seed}"
    );
}

#[test]
#[ignore = "needs kube-apiserver and Helm"]
fn listed_objects_claims_and_foreign_objects_survive_random_changes() {
    let seed_count: u64 = std::env::var("KPROV_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seed_count {
        run_sequence(seed);
    }
}
