//! Runs scripts through the system's `ssh`, with one multiplexed connection per machine.

use std::fs::File;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use async_trait::async_trait;
use kprov_core::guest::quote_all;
use kprov_core::id::ClusterId;
use kprov_core::{Context, Error, Result};
use kprov_model::script::Script;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::control::{SOCKET_DIRECTORY, close_legacy_sockets, close_sockets, format_socket_prefix};
use super::remote::{self, Input};
use super::shell::{ConnectionScope, Inspection, Shell};
use super::target::SshTarget;

/// The [`Shell`] that uses the OpenSSH client.
#[derive(Debug)]
pub struct OpenSsh;

#[async_trait]
impl Shell for OpenSsh {
    async fn probe_ssh_port(&self, target: &SshTarget, timeout: Duration) -> bool {
        // The host cannot connect directly to a machine behind a jump host.
        if target.route.via.is_some() {
            return true;
        }
        let read_banner = async { TcpStream::connect(target.route.address).await?.read_u8().await };
        matches!(tokio::time::timeout(timeout, read_banner).await, Ok(Ok(_)))
    }

    async fn inspect(&self, target: &SshTarget) -> Result<Inspection> {
        let output = run_command(target, &remote::render_inspection_command(), &[], None).await?;
        Ok(remote::parse_inspection(&output))
    }

    async fn run_script(&self, target: &SshTarget, script: &Script, input: Option<&Path>) -> Result<String> {
        let expected_input = match input {
            Some(path) => {
                let metadata = path.metadata().context(format_args!("reading {}", path.display()))?;
                Input::File { size: metadata.len() }
            }
            None => Input::Inline {
                size: script.stdin.len() as u64,
            },
        };
        let remote_command = remote::render_command(script, expected_input);
        run_command(target, &remote_command, &script.stdin, input).await
    }

    async fn close_connections(&self, directory: &Path, cluster: ClusterId, scope: ConnectionScope<'_>) -> Result<()> {
        let prefix = format_socket_prefix(cluster, scope);
        close_legacy_sockets(&prefix).await?;
        close_sockets(&directory.join(SOCKET_DIRECTORY), &prefix).await
    }
}

/// Runs `remote_command` as root. Its standard input is `input_file` if there is one, and otherwise `stdin`.
async fn run_command(
    target: &SshTarget,
    remote_command: &str,
    stdin: &[u8],
    input_file: Option<&Path>,
) -> Result<String> {
    let mut command = build_multiplexed_command(target, remote_command);
    match input_file {
        Some(path) => command.stdin(File::open(path).context(format_args!("opening {}", path.display()))?),
        None => command.stdin(Stdio::piped()),
    };
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command
        .spawn()
        .context("starting ssh")
        .map_err(|error| error.fix("run `kprov doctor`"))?;
    let pipe = child.stdin.take();
    let write_stdin = async {
        if let Some(mut pipe) = pipe {
            // A script may exit without reading its input. Its exit status determines whether that is a failure.
            pipe.write_all(stdin).await.ok();
        }
    };
    let (output, ()) = tokio::join!(child.wait_with_output(), write_stdin);
    check_output(&target.machine.name, &output.context("running ssh")?)
}

fn build_multiplexed_command(target: &SshTarget, remote_command: &str) -> Command {
    let socket = format_socket_prefix(target.machine.owner.id, ConnectionScope::Shell(&target.machine.name));
    let control_path = format!("ControlPath={SOCKET_DIRECTORY}/{socket}");
    let options = [
        "BatchMode=yes",
        "ControlMaster=auto",
        // The connection outlives the command, since a handshake takes longer than most scripts.
        "ControlPersist=120",
        control_path.as_str(),
        "ConnectTimeout=20",
    ];
    let mut command = Command::from(target.build_command(target.user, &options));
    if target.user == "root" {
        command.arg(remote_command);
    } else {
        command.arg(quote_all(["sudo", "-n", "sh", "-c", remote_command]));
    }
    command
}

/// Returns the standard output of a successful `ssh`, and distinguishes a connection failure from a script's failure.
fn check_output(machine_name: &str, output: &Output) -> Result<String> {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(stdout.into_owned()),
        Some(255) | None => {
            let reason = stderr.lines().last().unwrap_or("the connection was lost").trim();
            Err(Error::unavailable(format!("SSH to {machine_name}: {reason}")))
        }
        Some(code) => {
            let error = Error::failed(format!("a command on {machine_name} exited with status {code}"));
            Err(error.output(&stdout).output(&stderr))
        }
    }
}
