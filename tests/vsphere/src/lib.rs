//! VMware's vCenter simulator, extended with TLS, fault injection and real guests.

mod faults;
mod guests;
mod proxy;
mod vcenter;

pub use faults::{FaultConfig, FaultKind};
pub use guests::{Guests, list_devices};
pub use vcenter::{PASSWORD, TEMPLATE, VCenter};
