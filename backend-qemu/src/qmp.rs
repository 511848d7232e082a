//! A client of the QEMU Machine Protocol.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use kprov_core::{Context, Error, Result};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::Pid;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// A QMP session. QEMU serves one client at a time, so sessions are short.
#[derive(Debug)]
pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    /// Starts a session on `stream`.
    pub async fn negotiate(stream: UnixStream) -> Result<Self> {
        let mut session = Self(BufReader::new(stream));
        session.execute("qmp_capabilities", json!({})).await?;
        Ok(session)
    }

    /// `None` if QEMU is outside this PID namespace.
    pub fn get_peer_pid(&self) -> Option<Pid> {
        Pid::from_raw(self.0.get_ref().peer_cred().ok()?.pid()?)
    }

    /// The versioned machine type, such as `pc-q35-7.2`, to which QEMU resolved an alias.
    pub async fn query_machine_type(&mut self) -> Result<String> {
        let class = self
            .execute("qom-get", json!({ "path": "/machine", "property": "type" }))
            .await?;
        let class: String = serde_json::from_value(class).context("reading QEMU's machine type")?;
        Ok(class.trim_suffix("-machine").to_owned())
    }

    /// Runs `command`, and returns its result. A reply timeout is a retryable error.
    pub async fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let reply = self.try_execute(command, arguments).await?;
        reply.ok_or_else(|| {
            Error::unavailable(format!(
                "no reply to the QMP command {command} within {} s",
                REPLY_TIMEOUT.as_secs()
            ))
        })
    }

    /// Runs `command`, and returns its result, or `None` if QEMU does not reply within [`REPLY_TIMEOUT`].
    pub async fn try_execute(&mut self, command: &str, arguments: Value) -> Result<Option<Value>> {
        // The reply to a killed client can reach the next client. The id distinguishes them.
        let id = u32::from_ne_bytes(kprov_core::id::random());
        let request = json!({ "execute": command, "arguments": arguments, "id": id });
        let exchange = async {
            self.0
                .write_all(format!("{request}\n").as_bytes())
                .await
                .map_err(build_connection_error)?;
            read_reply(&mut self.0, id).await
        };
        match tokio::time::timeout(REPLY_TIMEOUT, exchange).await {
            Ok(result) => result
                .map(Some)
                .context(format_args!("running the QMP command {command}")),
            Err(_) => Ok(None),
        }
    }

    /// Transfers `descriptor` to QEMU, for later commands to use as `fd:<name>`.
    pub async fn send_descriptor(&mut self, name: &str, descriptor: OwnedFd) -> Result<()> {
        let descriptors = [descriptor.as_fd()];
        let mut control_buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut control_buffer);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        // The descriptor is sent with a space character, and QEMU keeps it for the next command.
        let result = rustix::net::sendmsg(
            self.0.get_ref(),
            &[IoSlice::new(b" ")],
            &mut ancillary,
            SendFlags::NOSIGNAL,
        );
        result.map_err(|error| build_connection_error(error.into()))?;
        self.execute("getfd", json!({ "fdname": name })).await?;
        Ok(())
    }

    /// Runs a human monitor (HMP) command, and returns its output.
    pub async fn execute_hmp(&mut self, line: &str) -> Result<String> {
        let output = self
            .execute("human-monitor-command", json!({ "command-line": line }))
            .await?;
        serde_json::from_value(output).context("reading QEMU's reply")
    }

    /// Returns the run state, such as `running` or `io-error`.
    pub async fn query_status(&mut self) -> Result<String> {
        let mut state = self.execute("query-status", json!({})).await?;
        serde_json::from_value(state["status"].take()).context("reading QEMU's run state")
    }
}

#[derive(Deserialize)]
struct Message {
    id: Option<u32>,
    #[serde(rename = "return", default)]
    value: Value,
    error: Option<QmpError>,
}

#[derive(Deserialize)]
struct QmpError {
    desc: String,
}

fn build_connection_error(error: std::io::Error) -> Error {
    Error::unavailable(format!("the connection was lost: {error}"))
}

/// Reads the reply with `id`, skipping the greeting, events and replies to an earlier client.
async fn read_reply(stream: &mut (impl AsyncBufRead + Unpin), id: u32) -> Result<Value> {
    loop {
        let mut line = Vec::new();
        if stream
            .read_until(b'\n', &mut line)
            .await
            .map_err(build_connection_error)?
            == 0
        {
            return Err(Error::unavailable("the connection was closed"));
        }
        if let Ok(message) = serde_json::from_slice::<Message>(&line)
            && message.id == Some(id)
        {
            return message
                .error
                .map_or(Ok(message.value), |error| Err(Error::failed(error.desc)));
        }
    }
}

#[cfg(test)]
mod tests {
    use kprov_core::ErrorKind;
    use proptest::prelude::*;

    use super::*;

    const ID: u32 = 7;

    fn parse_reply(bytes: &[u8], chunk_size: usize) -> Result<Value> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(read_reply(&mut BufReader::with_capacity(chunk_size, bytes), ID))
    }

    /// Lines that are not the reply.
    fn generate_unrelated_lines() -> impl Strategy<Value = String> {
        let line = prop_oneof![
            Just(json!({ "QMP": { "capabilities": ["oob"] } }).to_string()),
            any::<String>()
                .prop_map(|text| json!({ "event": "STOP", "data": { "return": text, "id": ID } }).to_string()),
            any::<String>().prop_map(|text| json!({ "return": text, "id": ID + 1 }).to_string()),
            any::<String>().prop_map(|text| json!({ "error": { "desc": text } }).to_string()),
            "[^{\\[\n]*",
        ];
        prop::collection::vec(line, 0..6).prop_map(|lines| lines.iter().map(|line| format!("{line}\r\n")).collect())
    }

    proptest! {
        #![proptest_config(crate::build_proptest_config())]

        #[test]
        fn reply_is_found_at_any_chunk_size(
            before in generate_unrelated_lines(),
            text in "(?s).*",
            chunk_size in 1..64_usize,
        ) {
            let accepted = format!("{before}{}\r\n", json!({ "return": text, "id": ID }));
            prop_assert_eq!(parse_reply(accepted.as_bytes(), chunk_size), Ok(json!(text)));
            let rejected = format!("{before}{}\r\n", json!({ "id": ID, "error": { "class": "X", "desc": text } }));
            prop_assert_eq!(parse_reply(rejected.as_bytes(), chunk_size), Err(Error::failed(text)));
        }

        #[test]
        fn truncated_reply_is_retryable(
            before in generate_unrelated_lines(),
            text: String,
            length: prop::sample::Index,
        ) {
            let complete = format!("{before}{}", json!({ "id": ID, "return": text }));
            let error = parse_reply(&complete.as_bytes()[..length.index(complete.len())], 16).unwrap_err();
            prop_assert_eq!(error.kind, ErrorKind::Unavailable);
        }
    }
}
