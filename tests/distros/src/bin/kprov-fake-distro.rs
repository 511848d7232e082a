//! A fake of `rke2`, of `openshift-install`, and of the services on CoreOS.

use kprov_test_distros::{okd, rke2};

fn main() {
    let command_line: Vec<String> = std::env::args().collect();
    let arguments: Vec<&str> = command_line[1..].iter().map(String::as_str).collect();
    if command_line[0].ends_with("rke2") {
        rke2::run_command(&arguments);
    } else if arguments == ["coreos"] {
        okd::coreos::run_guest();
    } else {
        okd::installer::run_command(&arguments);
    }
}
