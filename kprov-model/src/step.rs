//! The unit of work: a check that observes, and a run that converges.

use std::fmt::{self, Display};

use kprov_core::{BoxFuture, Result};
use serde::{Serialize, Serializer};

/// How far `up` goes. A stage selects steps, and is not a barrier between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Machines are powered on.
    Machines,
    /// SSH connects, and the first boot is complete.
    Reachable,
    /// The cluster has passed the smoke test.
    Cluster,
    /// Add-ons are installed.
    Addons,
}

macro_rules! define_verbs {
    ($($variant:ident = $json:literal, $text:literal;)*) => {
        /// What a step does. It serializes to the `verb` of `-o json`, and displays as text for users.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Verb {
            $(#[doc = concat!("`", $json, "` in JSON.")] $variant,)*
            /// A verb that only one distro uses.
            Custom(&'static str),
        }

        impl Verb {
            fn get_names(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$variant => ($json, $text),)*
                    Self::Custom(name) => (name, name),
                }
            }
        }
    };
}

define_verbs! {
    Apply = "apply", "apply";
    Approve = "admit", "approve";
    BackUp = "back up", "back up";
    Bootstrap = "bootstrap", "bootstrap";
    CleanUp = "tidy", "clean up";
    Clone = "clone", "clone";
    Configure = "configure", "configure";
    Connect = "reach", "connect to";
    Create = "create", "create";
    Delete = "delete", "delete";
    Finish = "finish", "finish";
    Init = "init", "init";
    Install = "install", "install";
    Join = "join", "join";
    Label = "label", "label";
    Launch = "launch", "launch";
    Load = "load", "load";
    Prepare = "prepare", "prepare";
    Read = "read", "read";
    Reconfigure = "point", "reconfigure";
    Release = "release", "release";
    Remove = "remove", "remove";
    Renew = "renew", "renew";
    Restore = "restore", "restore";
    Retire = "retire", "retire";
    Save = "save", "save";
    Start = "start", "start";
    Stop = "stop", "stop";
    Uninstall = "uninstall", "uninstall";
    Update = "update", "update";
    Verify = "verify", "verify";
    Wait = "await", "wait for";
    Write = "write", "write";
}

impl Serialize for Verb {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (json, _) = self.get_names();
        serializer.serialize_str(json)
    }
}

impl Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, text) = self.get_names();
        f.write_str(text)
    }
}

/// The identity of a step within one graph. The constructors name the steps that distros and the engine share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct StepId {
    /// What the step does.
    pub verb: Verb,
    /// A machine's name, or the name of something that the machines share.
    pub target: String,
}

impl StepId {
    /// Creates an id.
    pub fn new(verb: Verb, target: impl Into<String>) -> Self {
        Self {
            verb,
            target: target.into(),
        }
    }

    /// The engine's step that provides the image of the first missing machine. It exists only if a machine is missing.
    pub fn first_image() -> Self {
        Self::new(Verb::Prepare, "image")
    }

    /// The engine's step after which SSH connects to `machine`.
    pub fn connect(machine: &str) -> Self {
        Self::new(Verb::Connect, machine)
    }

    /// The engine's step after which `machine` has its [`NodeConfig`](crate::node_config::NodeConfig), and the address
    /// of every machine is known.
    pub fn configure(machine: &str) -> Self {
        Self::new(Verb::Configure, machine)
    }

    /// The engine's step after which the Node of `machine` has its pool's labels and taints.
    pub fn label(machine: &str) -> Self {
        Self::new(Verb::Label, machine)
    }

    /// The distro's step that records [`Milestone::Bootstrapped`](crate::context::Milestone::Bootstrapped).
    pub fn bootstrap() -> Self {
        Self::new(Verb::Bootstrap, "cluster")
    }

    /// The engine's step that deletes the bootstrap machine.
    pub fn retire_bootstrap() -> Self {
        Self::new(Verb::Retire, "bootstrap")
    }
}

impl Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.target)
    }
}

/// The result of a step's check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepStatus {
    /// The step has nothing to do.
    Done,
    /// The step has to run, for this reason.
    Pending(String),
}

impl StepStatus {
    /// Returns `Done` if `is_done`, and otherwise `Pending` with `reason`.
    pub fn from_bool(is_done: bool, reason: impl Into<String>) -> Self {
        if is_done {
            Self::Done
        } else {
            Self::Pending(reason.into())
        }
    }

    /// Returns a check whose result is this status.
    pub fn into_check(self) -> impl Future<Output = Result<Self>> {
        std::future::ready(Ok(self))
    }
}

/// A node of the graph that `plan` prints and `up` runs.
pub struct Step<'a> {
    /// Unique within the graph.
    pub id: StepId,
    /// The first stage that includes the step.
    pub stage: Stage,
    /// The steps that have to be done before `check` is polled.
    pub dependencies: Vec<StepId>,
    /// The reason that `plan` gives while a pending dependency prevents the check.
    pub purpose: &'static str,
    /// A line for each thing that `run` deletes or overwrites. It is polled before any step runs, and changes nothing.
    pub data_loss: Option<BoxFuture<'a, Result<Vec<String>>>>,
    /// Observes the hypervisor, the guest or the cluster, and changes nothing.
    pub check: BoxFuture<'a, Result<StepStatus>>,
    /// Polled if `check` is pending. It must complete from wherever an earlier run was interrupted.
    pub run: BoxFuture<'a, Result<()>>,
}

impl<'a> Step<'a> {
    /// Creates a step of [`Stage::Cluster`], without dependencies, that deletes and overwrites none of the user's data.
    pub fn lossless(
        id: StepId,
        purpose: &'static str,
        check: impl Future<Output = Result<StepStatus>> + Send + 'a,
        run: impl Future<Output = Result<()>> + Send + 'a,
    ) -> Self {
        Self {
            id,
            stage: Stage::Cluster,
            dependencies: Vec::new(),
            purpose,
            data_loss: None,
            check: Box::pin(check),
            run: Box::pin(run),
        }
    }

    /// Creates a lossless step that always runs, with `reason` as its purpose.
    pub fn unconditional(id: StepId, reason: &'static str, run: impl Future<Output = Result<()>> + Send + 'a) -> Self {
        Self::lossless(id, reason, StepStatus::Pending(reason.to_owned()).into_check(), run)
    }

    /// Creates a step that may delete or overwrite data. `plan` prints the lines of `data_loss`, and no step of the
    /// graph runs until the user has confirmed them. The list is empty if this run loses nothing.
    pub fn destructive(
        id: StepId,
        purpose: &'static str,
        data_loss: impl Future<Output = Result<Vec<String>>> + Send + 'a,
        check: impl Future<Output = Result<StepStatus>> + Send + 'a,
        run: impl Future<Output = Result<()>> + Send + 'a,
    ) -> Self {
        Self {
            data_loss: Some(Box::pin(data_loss)),
            ..Self::lossless(id, purpose, check, run)
        }
    }

    /// Adds dependencies.
    pub fn depends_on(mut self, dependencies: impl IntoIterator<Item = StepId>) -> Self {
        self.dependencies.extend(dependencies);
        self
    }

    /// Sets the stage.
    pub fn with_stage(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }
}

/// Returns the ids of `steps`.
pub fn list_step_ids(steps: &[Step<'_>]) -> Vec<StepId> {
    steps.iter().map(|step| step.id.clone()).collect()
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Step({}, after {:?})", self.id, self.dependencies)
    }
}
