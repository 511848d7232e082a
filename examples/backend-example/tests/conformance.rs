//! Tests the backend against the `Provider` contract.

use kprov_backend_example::Example;
use kprov_core::conformance::{self, Fixture};
use kprov_core::{Backend, plugin};
use serde_json::json;

async fn assert_conforms(backend: &dyn Backend) {
    let scratch_directory = tempfile::tempdir().unwrap();
    conformance::run(backend, Fixture::new(json!({}), scratch_directory.path()))
        .await
        .assert_passed();
}

#[tokio::test]
async fn conforms_when_linked_in() {
    assert_conforms(&Example).await;
}

#[tokio::test]
async fn conforms_as_a_plug_in() {
    assert_conforms(plugin::through_abi(Example).unwrap().as_ref()).await;
}
