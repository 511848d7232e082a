//! The provider's types, against recorded calls to a plug-in of release 0.1.0.

use std::collections::BTreeSet;

use kprov_core::Result;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Release 0.1.0 has none of these. kprov calls each only if the plug-in declares its capability.
const LATER_METHODS: [&str; 3] = ["observe_cluster", "restore_snapshot_disks", "verify_snapshot"];

fn round_trip<T: DeserializeOwned + Serialize>(message: &Value) -> Value {
    json!(T::deserialize(message).unwrap_or_else(|error| panic!("{message}: {error}")))
}

/// Defines `METHODS`, and `round_trip_call`, which decodes a call's arguments and reply and encodes them again.
macro_rules! define_round_trip {
    ($(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        const METHODS: &[&str] = &["describe", $(stringify!($method)),*];

        fn round_trip_call(method: &str, arguments: &Value, reply: &Value) -> (Value, Value) {
            match method {
                "describe" => (json!({}), round_trip::<Result<Hypervisor>>(reply)),
                $(stringify!($method) => (
                    json!({ $(stringify!($argument): round_trip::<$type>(&arguments[stringify!($argument)])),* }),
                    round_trip::<Result<$output>>(reply),
                ),)*
                _ => panic!("the method {method} no longer exists"),
            }
        }
    };
}

kprov_core::provider_methods!(define_round_trip);

/// Whether `actual` has every field of `expected`, with the same value.
fn is_superset(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(key, expected)| actual.get(key).is_some_and(|actual| is_superset(actual, expected))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(one, other)| is_superset(one, other))
        }
        _ => actual == expected,
    }
}

/// A plug-in rejects an unknown argument, but kprov may know fields that a reply lacks.
#[test]
fn arguments_are_encoded_identically_and_replies_are_decoded_completely() {
    let mut unrecorded_methods: BTreeSet<&str> = METHODS.iter().copied().collect();
    for line in include_str!("../../../golden/0.1.0/plugin-calls.jsonl").lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let method = call["method"].as_str().unwrap();
        let (arguments, reply) = round_trip_call(method, &call["arguments"], &call["reply"]);
        assert_eq!(arguments, call["arguments"], "{method}");
        assert!(
            is_superset(&reply, &call["reply"]),
            "{method}: expected {}, got {reply}",
            call["reply"]
        );
        unrecorded_methods.remove(method);
    }
    assert_eq!(unrecorded_methods, LATER_METHODS.into());
}
