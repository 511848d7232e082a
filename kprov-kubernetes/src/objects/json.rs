//! Building and reading the JSON of objects.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::reference::ObjectRef;

/// Builds an object. `qualified_kind` starts with the API version, as in `apps/v1/Deployment`.
pub fn build_object(qualified_kind: &str, namespace: &str, name: &str, fields: Value) -> Value {
    ObjectRef::new(qualified_kind, namespace, name).build_object(fields)
}

/// Builds a Secret from values that are not encoded yet.
pub fn build_secret<K: Into<String>>(
    namespace: &str,
    name: &str,
    data: impl IntoIterator<Item = (K, String)>,
) -> Value {
    let data: Map<String, Value> = data
        .into_iter()
        .map(|(key, value)| (key.into(), STANDARD.encode(value).into()))
        .collect();
    build_object("v1/Secret", namespace, name, json!({ "data": data }))
}

/// Returns `metadata.uid`.
pub fn get_uid(object: &Value) -> Option<String> {
    object["metadata"]["uid"].as_str().map(str::to_owned)
}

/// Iterates over an array. Any other value has no elements.
pub fn iter_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Returns the entry of `status.conditions` whose type is `condition_type`.
pub fn find_condition<'a>(object: &'a Value, condition_type: &str) -> Option<&'a Value> {
    iter_array(&object["status"]["conditions"]).find(|condition| condition["type"] == condition_type)
}

/// Returns whether the object reports `condition_type` with the status `True`.
pub fn is_condition_true(object: &Value, condition_type: &str) -> bool {
    find_condition(object, condition_type).is_some_and(|condition| condition["status"] == "True")
}

/// Builds the JSON merge patch that turns `from` into `to`.
pub fn build_merge_patch(from: &Value, to: &Value) -> Value {
    let (Some(from), Some(to)) = (from.as_object(), to.as_object()) else {
        return to.clone();
    };
    let mut patch = Map::new();
    for key in from.keys().filter(|key| !to.contains_key(*key)) {
        patch.insert(key.clone(), Value::Null);
    }
    for (key, value) in to.iter().filter(|(key, value)| from.get(*key) != Some(value)) {
        patch.insert(
            key.clone(),
            build_merge_patch(from.get(key).unwrap_or(&Value::Null), value),
        );
    }
    patch.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn generate_tree() -> impl Strategy<Value = Value> {
        (0..3).prop_map(Value::from).prop_recursive(3, 12, 3, |inner| {
            prop::collection::btree_map("[a-c]", inner, 0..3).prop_map(|map| json!(map))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn merge_patch_turns_one_value_into_the_other(mut from in generate_tree(), to in generate_tree()) {
            let patch = build_merge_patch(&from, &to);
            json_patch::merge(&mut from, &patch);
            prop_assert_eq!(from, to);
        }
    }
}
