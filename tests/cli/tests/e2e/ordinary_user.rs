//! A new user, who has no privileges and no cache.

use kprov_test_harness::{CommandOutput, Kprov, build_tool_command, run};

/// A user account that is deleted on drop.
struct Account(String);

impl Drop for Account {
    fn drop(&mut self) {
        CommandOutput::of(build_tool_command("userdel").args(["--remove", &self.0]));
    }
}

/// The image is built from Debian's and conda-forge's packages, so this scenario downloads on the host.
#[test]
#[ignore = "needs root, QEMU and package mirrors, and takes minutes"]
fn a_new_user_follows_doctor_and_gets_a_cluster() {
    let account = Account(format!("kprov-test-{}", std::process::id()));
    let user = account.0.as_str();
    run(build_tool_command("useradd").args(["--create-home", "-K", "SUB_UID_COUNT=0", "-K", "SUB_GID_COUNT=0", user]));
    let as_user = ["setpriv", "--init-groups", "--reuid", user, "--regid", user];
    let kprov = Kprov::default()
        .with_file("network: { egress: false }")
        .copied()
        .with_wrapper(as_user);
    let kprov = kprov.env("HOME", format!("/home/{user}")).env("KPROV_CACHE", "");
    run(build_tool_command("chown").args(["-R", user]).arg(kprov.dir()));

    let doctor_output = kprov.try_run(&["doctor"]).assert_exit_code(1).stdout;
    let usermod_arguments = doctor_output
        .lines()
        .find_map(|line| Some(&line[line.find("--add-subuids")?..]))
        .expect(&doctor_output);
    kprov
        .try_run(&["up"])
        .assert_exit_code(1)
        .assert_output_contains(usermod_arguments);
    run(build_tool_command("usermod").args(usermod_arguments.split(' ')));
    kprov.run(&["doctor"]);

    kprov.run_with_progress(&["up"]);
    assert_eq!(kprov.json(&["status"])["ready"], true);
    kprov.assert_down_leaves_nothing();
    assert_eq!(
        run(kprov
            .build_host_command("sh")
            .args(["-c", "ls -d ~/.ssh ~/.kube 2>/dev/null; true"])),
        ""
    );
}
