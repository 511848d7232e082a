//! Simulates what vcsim lacks: paged results, slow and failing tasks, and failing calls.

use std::collections::{BTreeMap, HashMap};
use std::io;

use std::time::Duration;

use parking_lot::MutexGuard;

use crate::proxy::{Message, Proxy};

/// A fault to inject into one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A 503, and no effect.
    Busy,
    /// The connection closes before the call takes effect.
    DropRequest,
    /// The connection closes after the call takes effect.
    DropReply,
    /// The session expires just before the call.
    ExpireSession,
    /// The call starts a task that fails with `NoDiskSpace`.
    FailTask,
    /// No reply comes, with or without the call's effect.
    Hang { after_effect: bool },
}

/// The faults that the proxy injects, and its log of requests.
#[derive(Debug, Default)]
pub struct FaultConfig {
    /// The maximum number of objects in one reply.
    pub page_size: Option<usize>,
    /// Each task is queued, then runs, then ends.
    pub slow_tasks: bool,
    /// A method name, and the fault to inject into its next call. The injection clears this field.
    pub fault: Option<(String, FaultKind)>,
    /// Whether the fault has been injected.
    pub was_injected: bool,
    /// The privileges that the user is reported to lack.
    pub denied_privileges: Vec<&'static str>,
    /// Each request's method and envelope.
    pub requests: Vec<(String, String)>,
    pages: HashMap<String, Vec<String>>,
    /// The last `TaskInfo` of each task that was shown as queued.
    final_infos: HashMap<String, String>,
    /// The tasks in the list view, and whether each was shown as running.
    watched_tasks: BTreeMap<String, bool>,
}

const FAILED_TASK: &str = "task-failed";

impl Proxy {
    pub fn lock_faults(&self) -> MutexGuard<'_, FaultConfig> {
        self.fault_config.lock()
    }
}

/// An error drops the connection.
pub fn handle_request(proxy: &Proxy, request: Message) -> io::Result<Message> {
    let Some(method) = find_between(&request.body, "Body><", " ").map(str::to_owned) else {
        return proxy.forward(&request);
    };
    let fault = {
        let mut fault_config = proxy.lock_faults();
        fault_config.requests.push((method.clone(), request.body.clone()));
        fault_config
            .fault
            .take_if(|(target_method, _)| *target_method == method)
            .map(|(_, fault)| fault)
    };
    let execute_call = || simulate_call(proxy, &method, &request);
    let Some(fault) = fault else { return execute_call() };
    if matches!(fault, FaultKind::DropReply | FaultKind::Hang { after_effect: true }) {
        execute_call()?;
    }
    proxy.lock_faults().was_injected = true;
    match fault {
        FaultKind::Busy => Ok(Message::reply(503, String::new())),
        FaultKind::FailTask => Ok(build_response(
            &method,
            &format!(r#"<returnval type="Task">{FAILED_TASK}</returnval>"#),
        )),
        FaultKind::ExpireSession => {
            let body = build_envelope(
                r#"<Logout xmlns="urn:vim25"><_this type="SessionManager">SessionManager</_this></Logout>"#,
            );
            proxy
                .forward(&Message {
                    body,
                    ..request.clone()
                })
                .and_then(|_| execute_call())
        }
        FaultKind::Hang { .. } => {
            std::thread::sleep(Duration::from_secs(60));
            Err(io::ErrorKind::ConnectionAborted.into())
        }
        FaultKind::DropRequest | FaultKind::DropReply => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

fn simulate_call(proxy: &Proxy, method: &str, request: &Message) -> io::Result<Message> {
    let get_field = |start: &str| find_between(&request.body, start, "<").unwrap_or_default().to_owned();
    match method {
        "ContinueRetrievePropertiesEx" => {
            let mut fault_config = proxy.lock_faults();
            let remaining = fault_config
                .pages
                .remove(&get_field("<token>"))
                .expect("a token is used once");
            Ok(fault_config.build_page(method, remaining))
        }
        "ModifyListView" => {
            proxy
                .lock_faults()
                .watched_tasks
                .insert(get_field(r#"<add type="Task">"#), false);
            Ok(build_response(method, ""))
        }
        "WaitForUpdatesEx" => {
            std::thread::sleep(Duration::from_millis(20));
            Ok(build_response(method, &proxy.lock_faults().build_updates()))
        }
        "RetrievePropertiesEx" => {
            let reply = proxy.forward(request)?;
            if !reply.line.contains(" 200 ") {
                return Ok(reply);
            }
            let objects = reply
                .body
                .split("<objects>")
                .skip(1)
                .filter_map(|remaining| Some(remaining.split_once("</objects>")?.0.to_owned()));
            let mut objects: Vec<String> = objects.filter(|object| !object.contains(FAILED_TASK)).collect();
            if request.body.contains(FAILED_TASK) {
                objects.push(build_failed_task());
            }
            for object in &mut objects {
                inflate_free_space(object);
            }
            let mut fault_config = proxy.lock_faults();
            if fault_config.slow_tasks && !request.body.contains("recentTask") {
                for object in &mut objects {
                    fault_config.mark_task_queued(object);
                }
            }
            Ok(fault_config.build_page(method, objects))
        }
        _ => {
            let mut reply = proxy.forward(request)?;
            for privilege in &proxy.lock_faults().denied_privileges {
                let format_grant = |is_granted: bool| format!("{privilege}</privId><isGranted>{is_granted}");
                reply.body = reply.body.replace(&format_grant(true), &format_grant(false));
            }
            Ok(reply)
        }
    }
}

impl FaultConfig {
    /// Returns the number of logged calls of `method`.
    pub fn count_calls(&self, method: &str) -> usize {
        self.requests.iter().filter(|(called, _)| called == method).count()
    }

    fn build_page(&mut self, method: &str, mut objects: Vec<String>) -> Message {
        let remaining = objects.split_off(self.page_size.unwrap_or(usize::MAX).min(objects.len()));
        let mut content = String::new();
        if !remaining.is_empty() {
            let token = kprov_pki::generate_password();
            content = format!("<token>{token}</token>");
            self.pages.insert(token, remaining);
        }
        content.extend(objects.iter().map(|object| format!("<objects>{object}</objects>")));
        build_response(
            method,
            &if objects.is_empty() {
                content
            } else {
                format!("<returnval>{content}</returnval>")
            },
        )
    }

    fn mark_task_queued(&mut self, object: &mut String) {
        if let Some((task, info)) = find_between(object, r#"<obj type="Task">"#, "<").zip(find_between(
            object,
            "<name>info</name>",
            "</propSet>",
        )) {
            self.final_infos.insert(task.to_owned(), info.to_owned());
            *object = replace_state(object, "queued");
        }
    }

    fn build_updates(&mut self) -> String {
        let update = |(task, was_running): (&String, &bool)| {
            let info = if *was_running {
                self.final_infos[task].clone()
            } else {
                replace_state(&self.final_infos[task], "running")
            };
            let change = format!("<changeSet><name>info</name><op>assign</op>{info}</changeSet>");
            format!(r#"<objectSet><kind>modify</kind><obj type="Task">{task}</obj>{change}</objectSet>"#)
        };
        let updates: String = self.watched_tasks.iter().map(update).collect();
        self.watched_tasks
            .retain(|_, was_running| !std::mem::replace(was_running, true));
        format!(
            "<returnval><version>{}</version><filterSet>{updates}</filterSet></returnval>",
            self.requests.len()
        )
    }
}

/// vcsim reports this host's free disk space for a datastore, and subtracts the full size of thin disks.
fn inflate_free_space(object: &mut String) {
    if let Some(bytes) = find_between(object, "<freeSpace>", "<") {
        *object = object.replace(&format!("<freeSpace>{bytes}<"), &format!("<freeSpace>{}<", 1_u64 << 46));
    }
}

fn build_failed_task() -> String {
    let fault = r#"<fault xsi:type="NoDiskSpace"><file>disk.vmdk</file><datastore>LocalDS_0</datastore></fault>"#;
    let message = "<localizedMessage>Insufficient disk space on datastore 'LocalDS_0'.</localizedMessage>";
    let info = format!(r#"<val xsi:type="TaskInfo"><state>error</state><error>{fault}{message}</error></val>"#);
    format!(r#"<obj type="Task">{FAILED_TASK}</obj><propSet><name>info</name>{info}</propSet>"#)
}

fn replace_state(info: &str, state: &str) -> String {
    ["success", "error"].iter().fold(info.to_owned(), |info, end| {
        info.replace(&format!("<state>{end}<"), &format!("<state>{state}<"))
    })
}

fn build_response(method: &str, content: &str) -> Message {
    Message::reply(
        200,
        build_envelope(&format!(
            r#"<{method}Response xmlns="urn:vim25">{content}</{method}Response>"#
        )),
    )
}

fn build_envelope(content: &str) -> String {
    let namespaces = concat!(
        r#"xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" "#,
        r#"xmlns:xsd="http://www.w3.org/2001/XMLSchema" "#,
        r#"xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance""#,
    );
    format!("<e:Envelope {namespaces}><e:Body>{content}</e:Body></e:Envelope>")
}

pub fn find_between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
