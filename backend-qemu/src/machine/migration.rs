//! Saves and loads a guest's memory as a migration stream.
//!
//! QEMU 11 rejects a regular file as an `fd:` migration channel, and `file:` needs QEMU 8.2. Every version accepts a
//! socket, so kprov copies the stream between the file and a socket pair.

use std::fs::File;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Context, Error, ErrorKind, Result};
use rustix::io::Errno;
use serde_json::json;

use crate::qmp::Qmp;

const DESCRIPTOR_NAME: &str = "memory";
const BUFFER_BYTES: usize = 4 << 20;
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Writes the state of a paused guest to `file`, durably.
pub async fn save_memory(qmp: &mut Qmp, file: File) -> Result<()> {
    run_migration(qmp, "migrate", move |socket| receive_file(socket, &file)).await
}

/// Loads `file` into a QEMU that was started with `-incoming defer`.
pub async fn load_memory(qmp: &mut Qmp, file: File) -> Result<()> {
    run_migration(qmp, "migrate-incoming", move |socket| send_file(socket, &file)).await
}

fn receive_file(socket: &UnixStream, mut file: &File) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, socket), &mut file)?;
    file.sync_all()
}

/// `sendfile` passes references to the page cache, so the data is copied only once, as if QEMU read the file.
fn send_file(socket: &UnixStream, file: &File) -> io::Result<()> {
    loop {
        match rustix::fs::sendfile(socket, file, None, BUFFER_BYTES) {
            // If QEMU closed the socket, the migration's status has the cause.
            Ok(0) | Err(Errno::PIPE | Errno::CONNRESET) => return Ok(()),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Runs the QMP `command` to completion, while `copy_stream` serves the other end of its socket.
async fn run_migration(
    qmp: &mut Qmp,
    command: &str,
    copy_stream: impl FnOnce(&UnixStream) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let (socket, qemu_socket) = create_socket_pair().context("creating the migration's socket pair")?;
    qmp.execute("migrate-set-parameters", json!({ "max-bandwidth": 1_u64 << 40 }))
        .await?;
    qmp.send_descriptor(DESCRIPTOR_NAME, qemu_socket.into()).await?;
    qmp.execute(command, json!({ "uri": format!("fd:{DESCRIPTOR_NAME}") }))
        .await?;

    let socket = Arc::new(socket);
    let shutdown_guard = ShutdownGuard(socket.clone());
    let copy_task = tokio::task::spawn_blocking(move || copy_stream(&ShutdownGuard(socket).0));
    let migration_result = wait_for_completion(qmp).await;
    // A completed migration has flushed its stream, and the queued data stays readable after the shutdown.
    drop(shutdown_guard);
    // A failed copy also fails the migration, so its error is the cause.
    let operation = "copying the snapshot's memory file";
    copy_task.await.context(operation)?.context(operation)?;
    migration_result
}

fn create_socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (socket, qemu_socket) = UnixStream::pair()?;
    // A larger buffer means fewer context switches. The kernel caps it at `net.core.wmem_max`.
    rustix::net::sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES)?;
    rustix::net::sockopt::set_socket_send_buffer_size(&qemu_socket, BUFFER_BYTES)?;
    Ok((socket, qemu_socket))
}

/// Shuts the socket down on drop, which unblocks both QEMU and the copying thread, also after a cancellation.
struct ShutdownGuard(Arc<UnixStream>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

async fn wait_for_completion(qmp: &mut Qmp) -> Result<()> {
    let qmp = tokio::sync::Mutex::new(qmp);
    wait_until("the memory migration", MIGRATION_TIMEOUT, POLL_INTERVAL, || async {
        let state = match qmp.lock().await.try_execute("query-migrate", json!({})).await {
            Ok(Some(state)) => state,
            // QEMU does not reply while it loads memory.
            Ok(None) => return Ok(PollStatus::Pending("QEMU does not reply to query-migrate".to_owned())),
            // QEMU exits if it cannot load the memory, so a lost connection is not retryable.
            Err(error) => return Err(error.with_kind(ErrorKind::Failed)),
        };
        match state["status"].as_str() {
            Some("completed") => Ok(PollStatus::Ready(())),
            Some("failed" | "cancelled") => Err(Error::failed(format!(
                "the memory migration failed: {}",
                state["error-desc"]
            ))),
            other => Ok(PollStatus::Pending(other.unwrap_or("not started").to_owned())),
        }
    })
    .await
}
