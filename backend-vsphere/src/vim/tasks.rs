//! Waits for tasks to finish.
//!
//! A new task is polled once, in a batch with the other new tasks. Tasks that are still running are added to a
//! `ListView`, and one `WaitForUpdatesEx` call serves all of their waiters.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kprov_core::wait::build_timeout_error;
use kprov_core::xml::Element;
use kprov_core::{Error, ErrorKind, Result, progress};
use tokio::sync::{Mutex, Semaphore, watch};

use super::collector::{Properties, build_filter_spec};
use super::fault::Fault;
use super::transport::CALL_TIMEOUT;
use super::{Objects, Ref, Vim};
use crate::batch::Batcher;

const TASK_PROPERTIES: Properties<'static> = &[("Task", &["info"])];

/// Long, because a host runs only a few clones at once and queues the rest.
const TASK_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
/// A task continues while vCenter is unreachable, so the wait fails only after this many attempts.
const MAX_ATTEMPTS: u32 = 40;
const BACKOFF_STEP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Tasks {
    permits: Semaphore,
    poll_batcher: Batcher<Ref, Objects>,
    watcher: Mutex<Option<Arc<Watcher>>>,
}

impl Tasks {
    pub fn new(concurrency: usize) -> Self {
        Self {
            permits: Semaphore::new(concurrency),
            poll_batcher: Batcher::default(),
            watcher: Mutex::default(),
        }
    }
}

/// The session's property collector, which reports changes to the tasks in `view`.
#[derive(Debug)]
struct Watcher {
    collector: Ref,
    view: Ref,
    /// The holder of this lock waits for updates on behalf of all waiters.
    version: Mutex<String>,
    /// The latest `TaskInfo` of each task, or `None` for one that no longer exists.
    infos: watch::Sender<HashMap<Ref, Option<Element>>>,
}

impl Vim {
    /// Calls a method that starts a task, and returns the final `TaskInfo` if it succeeds.
    pub(super) async fn run_task(&self, request: Element) -> Result<Element> {
        let _permit = self.tasks.permits.acquire().await;
        let task = Ref::from_field(&self.call(request).await?, "returnval")?;
        self.wait_for_task(&task).await
    }

    pub async fn wait_for_task(&self, task: &Ref) -> Result<Element> {
        let info = self.wait_until_ended(task).await?;
        match info.find("error") {
            Some(error) => Err(Fault::from_localized(error).into()),
            None => Ok(info),
        }
    }

    /// Waits for this user's running clone tasks, such as those of a killed process. A task does not name the VM that
    /// it will create, so all of them are awaited.
    pub async fn wait_for_clone_tasks(&self) -> Result<()> {
        let recent = self
            .walk(
                &self.get_singleton("taskManager")?,
                &[("TaskManager", "recentTask")],
                TASK_PROPERTIES,
            )
            .await?;
        let session = self.get_session().await?;
        for task in recent.values() {
            let is_same_user = |info: &Element| info.get_text("reason/userName").eq_ignore_ascii_case(&session.user);
            let is_clone = |info: &Element| info.get_text("descriptionId").starts_with("VirtualMachine.clone");
            if task
                .find("info")
                .is_some_and(|info| is_clone(info) && is_same_user(info) && !has_ended(info))
            {
                self.wait_until_ended(&task.id).await?;
            }
        }
        Ok(())
    }

    async fn wait_until_ended(&self, task: &Ref) -> Result<Element> {
        let retry_loop = async {
            let mut attempt = 1;
            loop {
                match self.track_task(task).await {
                    Err(error) if error.is_retryable() && attempt < MAX_ATTEMPTS => {
                        tokio::time::sleep(BACKOFF_STEP * attempt).await
                    }
                    result => return result,
                }
                attempt += 1;
            }
        };
        let result = tokio::time::timeout(TASK_TIMEOUT, retry_loop).await;
        let info =
            result.map_err(|_| build_timeout_error(&format!("vCenter's {task}"), TASK_TIMEOUT, "not finished"))??;
        info.ok_or_else(|| Error::unavailable(format!("{task} no longer exists in vCenter")))
    }

    async fn track_task(&self, task: &Ref) -> Result<Option<Element>> {
        let objects = self
            .tasks
            .poll_batcher
            .join(
                task.clone(),
                |tasks| async move { self.read(&tasks, TASK_PROPERTIES).await },
            )
            .await?;
        let Some(object) = objects.get(task) else {
            return Ok(None);
        };
        if let Some(info) = object
            .require_all_properties()?
            .find("info")
            .filter(|info| has_ended(info))
        {
            return Ok(Some(info.clone()));
        }
        // Any watcher error, such as an expired session, is fixed by creating a new watcher.
        let watcher = self
            .get_or_create_watcher()
            .await
            .map_err(|error| error.with_kind(ErrorKind::Unavailable))?;
        let result = self.watch_task(&watcher, task).await;
        if result.is_err() {
            self.tasks
                .watcher
                .lock()
                .await
                .take_if(|current| Arc::ptr_eq(current, &watcher));
        }
        result.map_err(|error| error.with_kind(ErrorKind::Unavailable))
    }

    async fn get_or_create_watcher(&self) -> Result<Arc<Watcher>> {
        let mut current = self.tasks.watcher.lock().await;
        if let Some(watcher) = &*current {
            return Ok(watcher.clone());
        }
        let collector = self
            .call(
                self.get_singleton("propertyCollector")?
                    .build_request("CreatePropertyCollector"),
            )
            .await?;
        let collector = Ref::from_field(&collector, "returnval")?;
        let view = Ref::from_field(
            &self
                .call(self.get_singleton("viewManager")?.build_request("CreateListView"))
                .await?,
            "returnval",
        )?;
        let spec = build_filter_spec(
            "spec",
            std::slice::from_ref(&view),
            &[("ListView", "view")],
            TASK_PROPERTIES,
        );
        self.call(
            collector
                .build_request("CreateFilter")
                .with_child(spec)
                .with_field("partialUpdates", false),
        )
        .await?;
        let watcher = Watcher {
            collector,
            view,
            version: Mutex::default(),
            infos: watch::Sender::default(),
        };
        Ok(current.insert(Arc::new(watcher)).clone())
    }

    async fn watch_task(&self, watcher: &Watcher, task: &Ref) -> Result<Option<Element>> {
        let unresolved = self
            .call(
                watcher
                    .view
                    .build_request("ModifyListView")
                    .with_child(task.to_element("add")),
            )
            .await?;
        if unresolved.find("returnval").is_some() {
            return Ok(None);
        }
        let mut infos = watcher.infos.subscribe();
        loop {
            let latest = infos.borrow_and_update().get(task).cloned();
            match latest {
                Some(Some(info)) if !has_ended(&info) => report_progress(&info),
                Some(last) => return Ok(last),
                None => {}
            }
            let mut version = tokio::select! {
                _ = infos.changed() => continue,
                version = watcher.version.lock() => version,
            };
            if !infos.has_changed().unwrap_or_default() {
                self.wait_for_updates(watcher, &mut version).await?;
            }
        }
    }

    async fn wait_for_updates(&self, watcher: &Watcher, version: &mut String) -> Result<()> {
        let options = Element::new("options").with_field("maxWaitSeconds", CALL_TIMEOUT.as_secs() / 2);
        let reply = self
            .call(
                watcher
                    .collector
                    .build_request("WaitForUpdatesEx")
                    .with_field("version", &version)
                    .with_child(options),
            )
            .await?;
        let Some(updates) = reply.find("returnval") else {
            return Ok(());
        };
        updates.get_text("version").clone_into(version);
        watcher.infos.send_modify(|infos| {
            for update in updates
                .find_children("filterSet")
                .flat_map(|filter| filter.find_children("objectSet"))
            {
                let Some(task) = update.find("obj").and_then(Ref::from_element) else {
                    continue;
                };
                let change = update
                    .find_children("changeSet")
                    .filter(|change| change.get_text("name") == "info")
                    .last();
                if let Some(info) = change.and_then(|change| change.find("val")) {
                    infos.insert(task, Some(info.clone()));
                } else if update.get_text("kind") == "leave" {
                    infos.entry(task).or_default().take_if(|info| !has_ended(info));
                }
            }
        });
        Ok(())
    }
}

fn has_ended(info: &Element) -> bool {
    matches!(info.get_text("state"), "success" | "error")
}

fn report_progress(info: &Element) {
    match info.parse_value::<u8>("progress") {
        Some(percent) => progress::note(format!("vCenter task: {percent}%")),
        None => progress::note(format!("vCenter task: {}", info.get_text("state"))),
    }
}
