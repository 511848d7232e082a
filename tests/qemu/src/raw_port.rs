//! A switch port on which a test sends and receives raw Ethernet frames.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use kprov_test_harness::wait_until;

use crate::{TIMEOUT, TestCluster};

pub const BROADCAST: [u8; 6] = [0xff; 6];
/// The EtherType that IEEE reserves for experiments.
const EXPERIMENTAL_ETHER_TYPE: [u8; 2] = [0x88, 0xb5];

/// The QEMU side of a `stream` netdev.
#[derive(Debug)]
pub struct RawPort {
    pub mac: [u8; 6],
    pub stream: UnixStream,
    listener: UnixListener,
}

impl RawPort {
    /// Listens as QEMU does, and waits for the switch to connect.
    pub fn connect(cluster: &TestCluster, last_octet: u8) -> Self {
        let listener = UnixListener::bind(cluster.get_socket_directory().join(format!("wire-{last_octet}.net")))
            .expect("a socket");
        listener.set_nonblocking(true).expect("a socket");
        Self {
            mac: TestCluster::get_mac(last_octet).0,
            stream: accept_switch(&listener),
            listener,
        }
    }

    /// Waits for a new switch.
    pub fn reconnect(&mut self) {
        self.stream = accept_switch(&self.listener);
    }

    /// Prefixes `frame` with its length.
    pub fn encode_frame(frame: &[u8]) -> Vec<u8> {
        [&(frame.len() as u32).to_be_bytes(), frame].concat()
    }

    pub fn send(&self, frame: &[u8]) {
        (&self.stream)
            .write_all(&Self::encode_frame(frame))
            .expect("the switch reads");
    }

    pub fn build_frame(&self, destination: [u8; 6], text: &str) -> Vec<u8> {
        [&destination[..], &self.mac, &EXPERIMENTAL_ETHER_TYPE, text.as_bytes()].concat()
    }

    pub fn send_text(&self, destination: [u8; 6], text: &str) {
        self.send(&self.build_frame(destination, text));
    }

    /// Returns the payload of the next frame from [`Self::send_text`].
    pub fn receive_text(&self) -> String {
        loop {
            let mut length = [0; 4];
            (&self.stream).read_exact(&mut length).expect("a frame arrives");
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            (&self.stream).read_exact(&mut frame).expect("the frame is complete");
            if let Some(text) = frame[12..].strip_prefix(&EXPERIMENTAL_ETHER_TYPE) {
                return String::from_utf8_lossy(text).into_owned();
            }
        }
    }
}

fn accept_switch(listener: &UnixListener) -> UnixStream {
    let (stream, _) = wait_until("the switch to connect", TIMEOUT, || listener.accept().ok());
    stream
        .set_read_timeout(Some(TIMEOUT))
        .and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))
        .expect("a socket");
    stream
}
