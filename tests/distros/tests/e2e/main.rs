//! RKE2 and OKD through the `kprov` binary, on virtual machines.

mod fakes;
mod real;
