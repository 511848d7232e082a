//! A plug-in whose constructor panics. It links in another crate that exports a backend.

use kprov_backend_memory::Memory;

fn construct_and_panic() -> Memory {
    drop(Memory::default());
    panic!("no licence file")
}

kprov_core::export_backend!(construct_and_panic());
