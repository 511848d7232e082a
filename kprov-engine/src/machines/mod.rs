//! Operations on one machine, which steps and commands share.

pub mod configure;
pub mod connect;
pub mod install;
pub mod lifecycle;
pub mod power;
