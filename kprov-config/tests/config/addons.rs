//! The schema, the requirements and the validation that the add-on catalog supplies.

use kprov_core::provider::Reach;
use kprov_model::layout::Service;

use crate::fixture::Fixture;

fn list_load_balancer_ranges(fixture: &Fixture) -> Vec<String> {
    let network = fixture.resolve_layout().network;
    network.load_balancers.iter().map(ToString::to_string).collect()
}

#[test]
fn required_service_adds_a_service_host() {
    let layout = Fixture::new("addons:\n  gateway:").resolve_layout();
    assert_eq!(layout.find_service_host(Service::Dns).unwrap().name, "lab-lb-1");
    Fixture::new("addons: {gatway: {}}").assert_error_contains("did you mean `gateway`?");
}

#[test]
fn load_balancer_range_is_reserved() {
    let fixture = Fixture::new("network: {cidr: 10.1.0.0/24}\naddons: {announcer: {}}");
    assert_eq!(list_load_balancer_ranges(&fixture), ["10.1.0.215-10.1.0.246"]);

    let fixture = fixture.with_set("addons.announcer.addresses=10.1.0.10-10.1.0.19");
    assert_eq!(list_load_balancer_ranges(&fixture), ["10.1.0.10-10.1.0.19"]);
    assert_eq!(
        fixture.resolve_layout().machines[0].address,
        Some([10, 1, 0, 20].into())
    );
    fixture
        .with_set("pools.worker.machines.1.address=10.1.0.15")
        .assert_error_contains("10.1.0.15 is reserved for LoadBalancer Services");
}

#[test]
fn load_balancer_errors_name_the_addon() {
    let content = "addons: {announcer: {}}";
    Fixture::new(content)
        .with_existing_network()
        .assert_error_contains("addons.announcer.addresses: cannot allocate a range");
    Fixture::new(content)
        .with_set("hypervisors={a: {backend: libvirt}, b: {backend: libvirt}}")
        .with_set("pools.worker.on=b")
        .with_capabilities(|capabilities| capabilities.reached_from = Reach::Anywhere)
        .assert_error_contains("addons.announcer: the nodes are on several networks");
}

#[test]
fn catalog_validates_managed_and_external_clusters() {
    let fixture = Fixture::new("addons:\n  invalid: {}");
    fixture.assert_error_contains(":2:3: addons.invalid: rejected for lab");
    let spec = fixture.load_spec().unwrap();
    assert!(spec.get_addon_config().addons.contains_key("invalid"));
    let error = spec.resolve_external_addons().unwrap_err().to_string();
    assert!(
        error.contains(":2:3: addons.invalid: rejected for an external cluster"),
        "{error}"
    );
}
