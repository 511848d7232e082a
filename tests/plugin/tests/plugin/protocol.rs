//! Calls a plug-in as a newer kprov would. The C types and messages are redeclared here, which pins them.

#![allow(unsafe_code, reason = "this implements the host's side of the C boundary")]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::time::Duration;

use kprov_test_harness::wait_until;
use libloading::Library;
use serde_json::{Value, json};

use crate::support::{build_config, get_memory_library, load_memory_plugin};

#[repr(C)]
struct Bytes(*const u8, usize);

#[repr(C)]
struct Host {
    notify: extern "C" fn(u64, Bytes),
    complete: extern "C" fn(u64, Bytes),
}

#[repr(C)]
struct Entry {
    version: u32,
    server: *const c_void,
    submit: extern "C" fn(*const c_void, Host, u64, Bytes),
}

static REPLIES: Mutex<BTreeMap<u64, Value>> = Mutex::new(BTreeMap::new());

extern "C" fn notify(_: u64, _: Bytes) {}

extern "C" fn complete(call: u64, reply: Bytes) {
    // SAFETY: the bytes are valid for the duration of this call.
    let reply = unsafe { std::slice::from_raw_parts(reply.0, reply.1) };
    REPLIES
        .lock()
        .expect("the lock is not poisoned")
        .insert(call, serde_json::from_slice(reply).expect("the reply is JSON"));
}

fn send_request(request: &Value) -> Value {
    // SAFETY: the library is this package's own, and is never unloaded.
    let entry = unsafe {
        let library = ManuallyDrop::new(Library::new(get_memory_library()).expect("the library loads"));
        &**library
            .get::<*const Entry>("kprov_backend_memory_entry")
            .expect("the library exports the entry")
    };
    assert_eq!(entry.version, 1);
    // Other tests number their calls to the same library from 1.
    let call = u64::from_ne_bytes(kprov_core::id::random()) | 1 << 63;
    let text = request.to_string();
    (entry.submit)(
        entry.server,
        Host { notify, complete },
        call,
        Bytes(text.as_ptr(), text.len()),
    );
    wait_until("the reply", Duration::from_secs(10), || {
        REPLIES.lock().ok()?.remove(&call)
    })
}

#[test]
fn unknown_methods_and_fields_are_unsupported() {
    // The first host to connect receives the logs, and another test expects them.
    load_memory_plugin();
    assert_eq!(send_request(&json!("about"))["Ok"]["name"], "memory");
    let provider = send_request(&json!({ "configure": build_config(json!({})) }))["Ok"]["provider"].clone();
    let call =
        |method, arguments| json!({ "call": { "provider": provider, "method": method, "arguments": arguments } });
    assert_eq!(send_request(&call("describe", json!({})))["Ok"]["identity"], "memory");

    for (request, expected_text) in [
        (call("migrate", json!({})), "has no method `migrate`"),
        (
            call("inventory", json!({ "cluster": null, "deep": true })),
            "unknown field `deep`",
        ),
        (
            call("diagnose", json!({ "demand": { "gpus": 1 } })),
            "unknown field `gpus`",
        ),
        (json!({ "subscribe": 1 }), "unknown variant `subscribe`"),
    ] {
        let error = &send_request(&request)["Err"];
        assert_eq!(error["kind"], "unsupported", "{error}");
        assert!(error["message"].as_str().unwrap().contains(expected_text), "{error}");
    }
    assert_eq!(send_request(&json!({ "release": provider })), json!({ "Ok": null }));
    assert_eq!(send_request(&call("describe", json!({})))["Err"]["kind"], "failed");
}
