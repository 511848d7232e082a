//! The vSphere backend, on vcsim.

mod conformance;
mod faults;
mod harness;
mod machines;
mod settings;
