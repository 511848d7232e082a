//! The graph of `up`. Each function builds steps from explicit inputs, and contacts nothing.

mod graph;
mod image;
mod machine;
mod network;
mod remove;
mod update;
mod volumes;

pub use graph::{GraphInputs, build_graph, build_shared_steps};
pub use image::ImageBuilder;
pub use network::build_network_steps;
pub use volumes::{NoteLog, describe_volume_loss};
