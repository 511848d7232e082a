//! Validates the setting `ports` of each hypervisor that publishes ports.

use std::collections::HashSet;

use kprov_core::Error;
use kprov_core::provider::PORTS_SETTING;
use kprov_model::layout::Machine;

use super::ResolveContext;
use crate::spec::Spec;
use crate::suggest::format_suggestion;

pub fn validate_ports(spec: &Spec, machines: &[Machine], context: &ResolveContext<'_>) -> Vec<Error> {
    let mut errors = Vec::new();
    for (name, entry) in &spec.hypervisors {
        if !context.get_capabilities(name).publishes_ports {
            continue;
        }
        let hostnames: Vec<&str> = machines
            .iter()
            .filter(|machine| machine.hypervisor == *name)
            .map(|machine| machine.hostname.as_str())
            .collect();
        let mut host_ports = HashSet::new();
        for (index, port) in entry.settings[PORTS_SETTING]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
        {
            let index = index.to_string();
            let locate = |error: Error, key: &str| error.at(["hypervisors", name, PORTS_SETTING, &index, key]);
            if !host_ports.insert(port["host"].as_u64()) {
                let error = Error::bad_input(format!("the host port {} is published twice", port["host"]));
                errors.push(locate(error.fix("give each entry its own `host`"), "host"));
            }
            let machine = port["machine"].as_str().unwrap_or_default();
            let qualified_name = format!("{}-{machine}", spec.name);
            if !hostnames.contains(&machine) && !hostnames.contains(&qualified_name.as_str()) {
                let error = Error::bad_input(format!("there is no machine `{machine}` on the hypervisor {name}"));
                errors.push(locate(
                    error.fix(format_suggestion(&qualified_name, &hostnames)),
                    "machine",
                ));
            }
        }
    }
    errors
}
