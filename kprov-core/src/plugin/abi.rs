//! The C types of the boundary. Any change to them needs a new [`ABI_VERSION`].

#![allow(unsafe_code, reason = "this is the C boundary")]

use std::ffi::c_void;
use std::marker::PhantomData;

/// The version of the C types and of the messages' envelope. New methods and fields do not change it.
pub const ABI_VERSION: u32 = 1;

/// Identifies one request. The host chooses it, and ignores messages for a request that it has dropped, so a late reply
/// accesses no freed memory.
pub(super) type CallId = u64;

/// The id of a notice that belongs to no request.
pub(super) const NO_CALL: CallId = 0;

/// JSON that is borrowed for the duration of one C call. The receiver copies what it keeps.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(super) struct Bytes<'a> {
    start: *const u8,
    length: usize,
    lifetime: PhantomData<&'a [u8]>,
}

impl<'a> Bytes<'a> {
    pub fn from_slice(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr(),
            length: bytes.len(),
            lifetime: PhantomData,
        }
    }

    pub fn as_slice(self) -> &'a [u8] {
        // SAFETY: on either side of the boundary, these come from a slice that lives for `'a`.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

/// The host's callbacks. Any thread may call them, at any time.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(super) struct Host {
    /// Receives a [`Notice`](super::wire::Notice).
    pub notify: extern "C" fn(CallId, Bytes<'_>),
    /// Receives a request's only [`Reply`](super::wire::Reply).
    pub complete: extern "C" fn(CallId, Bytes<'_>),
}

/// The entry point that a plug-in exports.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// First in every version, and read before anything else.
    version: u32,
    server: *const c_void,
    submit: unsafe extern "C" fn(*const c_void, Host, CallId, Bytes<'_>),
}

// SAFETY: `server` points to a `Handler`, which is `Sync` and `'static`.
unsafe impl Send for Entry {}
// SAFETY: as for `Send`.
unsafe impl Sync for Entry {}

/// The plug-in's side of [`Entry::submit`].
pub(super) trait Handler: Sync + 'static {
    /// Must not panic: that would abort the host process.
    fn handle(&'static self, host: Host, call: CallId, request: &[u8]);
}

impl Entry {
    pub(super) const fn new<H: Handler>(server: &'static H) -> Self {
        Self {
            version: ABI_VERSION,
            server: std::ptr::from_ref(server).cast(),
            submit: submit_to_handler::<H>,
        }
    }

    /// Copies an entry, or returns its version if that differs from [`ABI_VERSION`].
    ///
    /// # Safety
    /// `entry` points to the entry, of any version, of a library that stays loaded.
    pub(super) unsafe fn read(entry: *const Self) -> Result<Self, u32> {
        // SAFETY: every version starts with its number.
        let version = unsafe { entry.cast::<u32>().read() };
        if version != ABI_VERSION {
            return Err(version);
        }
        // SAFETY: this version has this layout.
        Ok(unsafe { entry.read() })
    }

    /// Sends a [`Request`](super::wire::Request).
    pub(super) fn submit(&self, host: Host, call: CallId, request: &[u8]) {
        // SAFETY: the function gets the pointer that it was exported with.
        unsafe { (self.submit)(self.server, host, call, Bytes::from_slice(request)) }
    }
}

unsafe extern "C" fn submit_to_handler<H: Handler>(
    server: *const c_void,
    host: Host,
    call: CallId,
    request: Bytes<'_>,
) {
    // SAFETY: `Entry::new` pairs this function with a `&'static H`.
    let server: &'static H = unsafe { &*server.cast() };
    server.handle(host, call, request.as_slice());
}
