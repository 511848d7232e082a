//! Errors in the settings of individual machines.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

use kprov_core::Error;
use kprov_model::layout::Machine;

/// Locates `error` at `pools.<pool>.machines.<index>.<key>`.
pub fn locate_at_machine(error: Error, machine: &Machine, key: &str) -> Error {
    error.at(["pools", &machine.pool, "machines", &machine.index.to_string(), key])
}

/// Locates `error` at the machine's own `key` if `is_overridden`, and else at its pool's.
pub fn locate_at_machine_or_pool(error: Error, machine: &Machine, key: &str, is_overridden: bool) -> Error {
    if is_overridden {
        locate_at_machine(error, machine, key)
    } else {
        error.at(["pools", &machine.pool, key])
    }
}

/// Returns an error at `key` for each machine whose value an earlier machine has.
pub fn validate_unique<'a, T: Copy + Display + Eq + Hash>(
    values: impl IntoIterator<Item = (T, &'a Machine)>,
    key: &str,
) -> Vec<Error> {
    let mut owners = HashMap::new();
    let mut errors = Vec::new();
    for (value, machine) in values {
        let owner = *owners.entry(value).or_insert(&machine.name);
        if *owner != machine.name {
            let error = Error::bad_input(format!("{value} already belongs to {owner}"));
            errors.push(locate_at_machine(
                error.fix(format!("set a different `{key}`")),
                machine,
                key,
            ));
        }
    }
    errors
}
