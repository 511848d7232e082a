//! Forwards frames between ports, as a learning bridge.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::event::{PollFd, PollFlags};

use super::gateway;
use super::port::{Port, ReadBuffer};
use crate::lan::Lan;

/// Limits the table's size if a guest uses many source addresses.
const MAX_MAC_TABLE_ENTRIES: usize = 4096;

#[derive(Debug, Default)]
pub struct Bridge {
    ports: Vec<Port>,
    /// The index of the port on which each MAC address was last seen as a source.
    mac_table: BTreeMap<u64, usize>,
    buffer: Option<ReadBuffer>,
}

impl Bridge {
    /// Connects to `socket` unless it is connected. A refused connection means that its QEMU has exited or is starting.
    pub fn connect_port(&mut self, socket: &Path, is_uplink: bool) {
        let is_connected = self.ports.iter().any(|port| port.socket == socket);
        if !is_connected && let Ok(port) = Port::connect(socket, is_uplink) {
            self.ports.push(port);
        }
    }

    pub fn has_machine_ports(&self) -> bool {
        self.ports.iter().any(|port| !port.is_uplink)
    }

    pub fn list_poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.ports.iter().map(Port::get_poll_fd)
    }

    /// Gives each port one read and one write, so that none starves another. `events` has an entry per port.
    pub fn process_events(&mut self, events: &[PollFlags], lan: &Lan) {
        let mut buffer = self.buffer.take().unwrap_or_default();
        for (input_index, _) in events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.intersects(!PollFlags::OUT))
        {
            for frame in self.ports[input_index].receive(&mut buffer) {
                self.forward(input_index, frame, lan);
            }
        }
        self.buffer = Some(buffer);

        for (port, &event) in self.ports.iter_mut().zip(events) {
            port.flush(event);
        }
        if self.ports.iter().any(|port| !port.is_open) {
            self.ports.retain(|port| port.is_open);
            self.mac_table.clear();
        }
    }

    fn forward(&mut self, input_index: usize, frame: &[u8], lan: &Lan) {
        let &[a, b, c, d, e, f, g, h, i, j, k, l, _, _, ..] = frame else {
            return;
        };
        let destination = [0, 0, a, b, c, d, e, f];
        let source = [0, 0, g, h, i, j, k, l];
        if self.mac_table.len() >= MAX_MAC_TABLE_ENTRIES {
            self.mac_table.clear();
        }
        self.mac_table.insert(u64::from_be_bytes(source), input_index);

        let is_multicast = a & 1 == 1;
        let learned_index = self
            .mac_table
            .get(&u64::from_be_bytes(destination))
            .copied()
            .filter(|_| !is_multicast);
        if let Some(output_index) = learned_index.filter(|&output_index| !self.ports[output_index].is_uplink) {
            if output_index != input_index {
                self.ports[output_index].enqueue(frame);
            }
        } else if let Some(reply) = gateway::build_reply(frame, lan) {
            self.ports[input_index].enqueue(&reply);
        } else {
            for (output_index, port) in self
                .ports
                .iter_mut()
                .enumerate()
                .filter(|&(output_index, _)| output_index != input_index)
            {
                if learned_index.is_none_or(|learned_index| learned_index == output_index)
                    && (!port.is_uplink || gateway::is_allowed_on_uplink(frame, lan))
                {
                    port.enqueue(frame);
                }
            }
        }
    }
}
