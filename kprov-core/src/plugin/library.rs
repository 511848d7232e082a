//! Opens a plug-in's file, and explains why it cannot be opened.

#![allow(unsafe_code, reason = "this loads foreign code")]

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::abi::{ABI_VERSION, Entry};
use super::{client, search};
use crate::{Backend, Context, Error, Result};

const REINSTALL_HELP: &str = "remove the file, or install the plug-in again";

/// Loads the plug-in of the backend `name` from `path`, which runs its code. It stays loaded until the process exits.
pub fn load(name: &str, path: &Path) -> Result<Arc<dyn Backend>> {
    // The loader would look for a bare file name in the system's directories.
    let path = std::path::absolute(path).context(format_args!("locating the plug-in for `{name}`"))?;
    let origin = format!("the plug-in {}", path.display());
    let entry = open_library(name, &path).context(format_args!("loading {origin}"))?;
    let backend = client::connect(entry, origin.clone())?;
    let actual = backend.about().name;
    if actual != name {
        return Err(
            Error::failed(format!("{origin} calls its backend `{actual}`, not `{name}`")).fix(format!(
                "its author must name the crate kprov-backend-{actual}, or the backend `{name}`"
            )),
        );
    }
    Ok(backend)
}

fn open_library(name: &str, path: &Path) -> Result<Entry> {
    check_elf_length(path)?;
    // RTLD_NOW makes a missing symbol an error here, instead of terminating the process during a call.
    // SAFETY: this runs the library's initialisers. The user trusts them by installing it and naming it.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    // Its threads and thread-local destructors outlive any use of it.
    let library = ManuallyDrop::new(library.map_err(|error| describe_load_error(&error))?);

    let symbol = format!("{}_entry", search::get_crate_name(name));
    // SAFETY: the symbol is taken as an address, whatever is there.
    let entry = unsafe { library.get::<*const Entry>(symbol.as_str()) }.map_err(|_| {
        Error::failed(format!(
            "the library is not a kprov plug-in for the backend `{name}`: it does not export {symbol}"
        ))
        .fix(
            "if the file was renamed, restore its name; if you wrote it, call kprov_core::export_backend! in the crate",
        )
    })?;
    // SAFETY: a symbol of this name is an entry, and the library stays loaded.
    unsafe { Entry::read(*entry) }.map_err(|version| {
        let fix = if version > ABI_VERSION {
            "upgrade kprov"
        } else {
            "upgrade or rebuild the plug-in"
        };
        Error::unsupported(format!(
            "the plug-in has ABI version {version}, and this kprov has version {ABI_VERSION}"
        ))
        .fix(fix)
    })
}

/// The dynamic loader maps a file without checking its length, and raises SIGBUS on a truncated one.
fn check_elf_length(path: &Path) -> Result<()> {
    let file = File::open(path).context("opening the file")?;
    let mut header = [0; 64];
    if file.read_exact_at(&mut header, 0).is_err() || !header.starts_with(b"\x7fELF") {
        return Err(Error::failed("the file is not a shared library").fix(REINSTALL_HELP));
    }
    // In a 64-bit file, `e_shoff` is at 0x28. It points at the section table, which follows all that is mapped.
    let is_64_bit = header[4] == 2;
    let section_table_offset = u64::from_ne_bytes(std::array::from_fn(|index| header[0x28 + index]));
    if is_64_bit && section_table_offset > file.metadata().context("reading the file's size")?.len() {
        return Err(Error::failed("the file is truncated").fix(REINSTALL_HELP));
    }
    Ok(())
}

fn describe_load_error(error: &libloading::Error) -> Error {
    let loader_message = std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string);
    // `dlerror` reports only text. glibc names the dependency first; other loaders' messages are shown unchanged.
    match loader_message.split_once(": cannot open shared object file") {
        Some((dependency, _)) if !dependency.contains('/') => {
            let search = format!("`apt-file search {dependency}` or `dnf provides '*/{dependency}'`");
            Error::failed(format!(
                "the plug-in needs the library {dependency}, which is not installed"
            ))
            .fix(format!("install the package that has it, which {search} names"))
        }
        _ => Error::failed(loader_message).fix("install a build of the plug-in for this system"),
    }
}
