//! One connection to a QEMU's `stream` netdev, which puts a 4-byte big-endian length before each frame.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const LENGTH_PREFIX_BYTES: usize = 4;
/// The size of QEMU's own buffer.
const MAX_FRAME_BYTES: usize = 4096 + 65536;
/// Frames move in batches of up to this many bytes per system call.
const READ_BUFFER_BYTES: usize = 256 << 10;
/// The queue size beyond which frames are dropped for a machine that does not read, such as a paused one.
const MAX_QUEUE_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Port {
    pub socket: PathBuf,
    pub is_uplink: bool,
    pub is_open: bool,
    stream: UnixStream,
    /// The received part of an incomplete frame.
    partial_frame: Vec<u8>,
    queue: VecDeque<u8>,
    is_congested: bool,
}

/// The buffer for one read, shared by all ports.
#[derive(Debug)]
pub struct ReadBuffer(Vec<u8>);

impl Default for ReadBuffer {
    fn default() -> Self {
        Self(vec![0; READ_BUFFER_BYTES])
    }
}

impl Port {
    /// Never blocks, even if QEMU has stopped accepting connections.
    pub fn connect(socket: &Path, is_uplink: bool) -> io::Result<Self> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&stream, &SocketAddrUnix::new(socket)?)?;
        Ok(Self {
            socket: socket.to_owned(),
            is_uplink,
            is_open: true,
            stream: stream.into(),
            partial_frame: Vec::new(),
            queue: VecDeque::new(),
            is_congested: false,
        })
    }

    pub fn get_poll_fd(&self) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        if self.is_congested {
            flags |= PollFlags::OUT;
        }
        PollFd::new(&self.stream, flags)
    }

    /// Reads once, and returns the frames that are now complete.
    pub fn receive<'a>(&mut self, ReadBuffer(buffer): &'a mut ReadBuffer) -> Vec<&'a [u8]> {
        let mut filled = self.partial_frame.len();
        buffer[..filled].copy_from_slice(&self.partial_frame);
        let result = self.stream.read(&mut buffer[filled..]);
        filled += self.handle_io_result(result);

        let mut frames = Vec::new();
        let mut rest = &buffer[..filled];
        while let Some((prefix, after)) = rest.split_first_chunk::<LENGTH_PREFIX_BYTES>() {
            let length = u32::from_be_bytes(*prefix) as usize;
            // An invalid length means that framing is lost. Closing the port makes the switch reconnect.
            self.is_open &= length <= MAX_FRAME_BYTES;
            let Some((frame, after)) = after.split_at_checked(length) else {
                break;
            };
            frames.push(frame);
            rest = after;
        }
        rest.clone_into(&mut self.partial_frame);
        if self.is_open { frames } else { Vec::new() }
    }

    pub fn enqueue(&mut self, frame: &[u8]) {
        if self.queue.len() < MAX_QUEUE_BYTES {
            self.queue.extend(&(frame.len() as u32).to_be_bytes());
            self.queue.extend(frame);
        }
    }

    /// Writes as much of the queue as the socket accepts without blocking.
    pub fn flush(&mut self, events: PollFlags) {
        if self.queue.is_empty() || (self.is_congested && !events.contains(PollFlags::OUT)) {
            return;
        }
        let (front, back) = self.queue.as_slices();
        let written = self.stream.write_vectored(&[IoSlice::new(front), IoSlice::new(back)]);
        let written = self.handle_io_result(written);
        self.queue.drain(..written);
        self.is_congested = !self.queue.is_empty();
    }

    /// Returns the byte count of a read or write. Closes the port if the connection has ended.
    fn handle_io_result(&mut self, result: io::Result<usize>) -> usize {
        match result {
            Ok(count @ 1..) => return count,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.is_open = false,
        }
        0
    }
}
