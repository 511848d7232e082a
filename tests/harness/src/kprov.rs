//! Runs the built binary with a temporary `KPROV_HOME`.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Netns, get_built_path, get_test_cache, run, wait_until};

/// Runs `kprov` in a scratch directory, with separate state and the shared image cache.
/// Dropping it deletes its clusters.
#[derive(Debug)]
pub struct Kprov {
    directory: TempDir,
    program: PathBuf,
    wrapper: Vec<OsString>,
    environment: Vec<(String, OsString)>,
}

impl Default for Kprov {
    fn default() -> Self {
        let directory = TempDir::with_prefix("kprov-test-").expect("the temporary directory is writable");
        let home = directory.path().join("home");
        let kprov = Self {
            directory,
            program: get_built_path("kprov"),
            wrapper: Vec::new(),
            environment: Vec::new(),
        };
        kprov
            .env("KPROV_HOME", home)
            .env("KPROV_CACHE", get_test_cache().join("images"))
    }
}

impl Kprov {
    /// Writes `kprov.yaml`.
    pub fn with_file(self, yaml: &str) -> Self {
        self.write_file(yaml);
        self
    }

    /// Replaces `kprov.yaml`.
    pub fn write_file(&self, yaml: &str) {
        std::fs::write(self.dir().join("kprov.yaml"), yaml).expect("the scratch directory is writable");
    }

    /// Sets an environment variable for every command.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    /// Prefixes every command with `wrapper`, such as `nsenter --net=...`.
    pub fn with_wrapper<W: Into<OsString>>(mut self, wrapper: impl IntoIterator<Item = W>) -> Self {
        self.wrapper = wrapper.into_iter().map(Into::into).collect();
        self
    }

    /// Runs a copy of the binary in the scratch directory, for users who cannot read the target directory.
    pub fn copied(mut self) -> Self {
        let copy = self.dir().join("kprov");
        std::fs::copy(&self.program, &copy).expect("the scratch directory is writable");
        self.program = copy;
        self
    }

    /// Runs another build of the binary.
    pub fn with_program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = program.into();
        self
    }

    /// Loads the plug-ins in the binary's directory.
    pub fn with_plugins(self) -> Self {
        let plugins = self.program.with_file_name("");
        self.env("KPROV_PLUGIN_PATH", plugins).env("LIBVIRT_DEFAULT_URI", "")
    }

    /// Runs every command in `netns`, and loads the plug-ins.
    pub fn in_namespace(self, netns: &Netns) -> Self {
        self.with_wrapper(netns.wrapper()).with_plugins()
    }

    /// Runs a command that must succeed, without capturing its output.
    #[track_caller]
    pub fn run_with_progress(&self, args: &[&str]) {
        assert!(
            self.command(args).status().expect("kprov starts").success(),
            "{args:?} failed"
        );
    }

    /// Returns the path of the binary.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Returns the scratch directory, which is the working directory of every command.
    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    /// Returns a command for `program` with the working directory, environment and wrapper of `kprov`.
    pub fn build_host_command(&self, program: impl Into<OsString>) -> Command {
        let command_line: Vec<OsString> = self.wrapper.iter().cloned().chain([program.into()]).collect();
        let mut command = Command::new(&command_line[0]);
        command
            .args(&command_line[1..])
            .current_dir(self.dir())
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    /// Returns a `kprov` command with `args`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.build_host_command(&self.program);
        command.args(args);
        command
    }

    /// Runs a command that may fail.
    pub fn try_run(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::of(&mut self.command(args))
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> CommandOutput {
        self.try_run(args).assert_success()
    }

    /// Runs a command until a progress line ends with `step`, and sends SIGKILL after `delay`.
    #[track_caller]
    pub fn kill_during(&self, args: &[&str], step: &str, delay: Duration) {
        let mut child = self.command(args).stderr(Stdio::piped()).spawn().expect("kprov starts");
        let mut lines = BufReader::new(child.stderr.take().expect("stderr is piped"))
            .lines()
            .map_while(Result::ok)
            .inspect(|line| eprintln!("{line}"));
        assert!(lines.any(|line| line.ends_with(step)), "kprov never printed `{step}`");
        std::thread::sleep(delay);
        assert_eq!(self.kill(&mut child).code(), None, "kprov exited before SIGKILL");
        assert!(
            !lines.any(|line| line.contains(&format!("{step}: done"))),
            "`{step}` finished before SIGKILL"
        );
    }

    /// Sends SIGKILL to the `kprov` of a spawned [`Self::command`], and returns its exit status. The status has a
    /// code if `kprov` had already exited.
    pub fn kill(&self, child: &mut Child) -> ExitStatus {
        let read_proc = |file: &str| {
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/{file}", child.id())).expect("the child is not reaped")
        };
        // nsenter forks to enter a PID namespace, and terminates itself with the signal that killed its child.
        let mut forked_pid = None;
        if read_proc("comm") == "nsenter\n" {
            forked_pid = read_proc("children").trim().parse().ok().and_then(Pid::from_raw);
        }
        match forked_pid {
            Some(pid) => _ = kill_process(pid, Signal::KILL),
            None => child.kill().expect("the child can be signalled"),
        }
        child.wait().expect("the child can be reaped")
    }

    /// Lists the processes whose command lines contain the scratch directory or the cluster ID `cluster`.
    pub fn processes(&self, cluster: &str) -> Vec<Pid> {
        find_processes(|command_line| {
            command_line.contains(&*self.dir().to_string_lossy()) || command_line.contains(cluster)
        })
    }

    /// Sends `signal` to the QEMU process of `machine`.
    #[track_caller]
    pub fn signal(&self, machine: &str, signal: Signal) {
        let pids = find_processes(|command_line| {
            command_line.contains(&*self.dir().to_string_lossy()) && command_line.contains(&format!("guest={machine}"))
        });
        assert_eq!(pids.len(), 1, "{machine}");
        kill_process(pids[0], signal).expect("QEMU can be signalled");
    }

    /// Runs `down`, and asserts that no process, socket or file remains.
    #[track_caller]
    pub fn assert_down_leaves_nothing(&self) {
        let id = self.json(&["list"])["clusters"][0]["id"]
            .as_str()
            .expect("kprov lists a cluster")
            .to_owned();
        assert!(!self.processes(&id).is_empty());
        self.run(&["down", "--yes"]);
        wait_until("the cluster's processes to exit", Duration::from_secs(5), || {
            self.processes(&id).is_empty().then_some(())
        });
        assert_eq!(run(self.build_host_command("find").args(["home", "-type", "f,s"])), "");
    }

    /// Runs a command that must succeed, with `-o json`.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[&["-o", "json"], args].concat()).stdout).expect("the output is JSON")
    }
}

fn find_processes(matches_command_line: impl Fn(&str) -> bool) -> Vec<Pid> {
    kprov_core::fs::entries(Path::new("/proc"))
        .expect("/proc is readable")
        .into_iter()
        .filter(|process| {
            std::fs::read_to_string(process.join("cmdline")).is_ok_and(|line| matches_command_line(&line))
        })
        .filter_map(|process| Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?))
        .collect()
}

impl Drop for Kprov {
    fn drop(&mut self) {
        // With a file, `list` would query the file's hypervisors.
        std::fs::remove_file(self.dir().join("kprov.yaml")).ok();
        let listing: Value = serde_json::from_str(&self.try_run(&["-o", "json", "list"]).stdout).unwrap_or_default();
        for name in listing["clusters"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|cluster| cluster["name"].as_str())
        {
            self.try_run(&["--name", name, "down", "--yes"]);
        }
    }
}

/// The exit code and captured output of a command.
#[derive(Debug)]
pub struct CommandOutput {
    pub command: String,
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion.
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?} did not start: {error}"));
        let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            command: format!("{command:?}"),
            code: output.status.code(),
            stdout: decode(&output.stdout),
            stderr: decode(&output.stderr),
        }
    }

    /// Asserts that the exit code is 0.
    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    /// Asserts that the exit code is `code`.
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "{}\n{}\n{}",
            self.command,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub fn assert_output_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "`{text}` is not in:\n{}", self.stderr);
        self
    }
}
