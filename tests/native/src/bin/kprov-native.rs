//! The operations of the `native` backend that need a process of their own, or that tests call to inject a fault.

use std::path::Path;
use std::process::ExitCode;

use kprov_backend_native::host::Host;
use kprov_backend_native::machine::Machine;
use kprov_backend_native::{boot, supervisor};
use kprov_core::{Context, Error, Result};

const USAGE: &str = "usage: kprov-native supervise ROOT SCRATCH_DIRECTORY | launch MACHINE_DIRECTORY | \
                     init MACHINE_DIRECTORY | power MACHINE on|paused|off | delete MACHINE";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = run_subcommand(&arguments.iter().map(String::as_str).collect::<Vec<&str>>());
    result
        .inspect_err(|error| eprintln!("kprov-native: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run_subcommand(arguments: &[&str]) -> Result<()> {
    match *arguments {
        ["supervise", root, scratch] => supervisor::supervise_host(Path::new(root), Path::new(scratch)),
        ["launch", directory] => boot::launch_machine(&load_machine(directory)?),
        ["init", directory] => boot::execute_init(&load_machine(directory)?),
        ["power", name, power] => {
            find_machine(name)?.set_power(serde_json::from_value(power.into()).context("parsing the power state")?)
        }
        ["delete", name] => find_machine(name)?.delete(),
        _ => Err(Error::bad_input(USAGE)),
    }
}

fn load_machine(directory: &str) -> Result<Machine> {
    Machine::load(&Host::from_environment()?, directory.into())?
        .ok_or_else(|| Error::not_found(format!("{directory} contains no machine")))
}

fn find_machine(name: &str) -> Result<Machine> {
    let mut machines = Machine::list(&Host::from_environment()?, None)?.into_iter();
    machines
        .find(|machine| machine.spec.machine.name == name)
        .ok_or_else(|| Error::not_found(format!("machine {name} does not exist")))
}
