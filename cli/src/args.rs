//! The command line.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use kprov_core::id::ClusterId;
use kprov_core::{Error, Result};
use kprov_engine::Request;
use kprov_engine::commands::AddonsRequest;
use kprov_model::step::Stage;

/// The cluster files that are read without `--file`.
pub const DEFAULT_FILE_NAMES: [&str; 2] = ["kprov.yaml", "kprov.yml"];

/// Turns hypervisors into working Kubernetes clusters with one command.
#[derive(Debug, Parser)]
#[command(name = "kprov", version, next_help_heading = "Global options")]
#[command(
    after_help = "KPROV_HOME is the state directory, and KPROV_CACHE the image cache. Both default to XDG directories."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// The cluster file [default: kprov.yaml, if it exists]
    #[arg(short, long, global = true)]
    file: Option<PathBuf>,
    /// The cluster's name
    #[arg(long, global = true)]
    name: Option<String>,
    /// The hypervisor backend: see `kprov backends`
    #[arg(long, global = true)]
    backend: Option<String>,
    /// Override one key of the cluster file, as in pools.worker.count=5
    #[arg(long = "set", value_name = "KEY=VALUE", global = true)]
    assignments: Vec<String>,
    /// The output format
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub output: Format,
    /// Skip the confirmation prompt. The data to be deleted is still listed
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Log the commands that kprov runs, and its retries
    #[arg(short, long, global = true, overrides_with = "verbose")]
    pub verbose: bool,
}

impl Arguments {
    /// Returns the global options that select a cluster and override its file.
    pub fn build_request(&self) -> Result<Request> {
        let file = match &self.file {
            Some(file) => Some(file.clone()),
            None => find_default_file()?,
        };
        Ok(Request {
            file,
            name: self.name.clone(),
            backend: self.backend.as_deref().map(str::to_ascii_lowercase),
            assignments: self.assignments.clone(),
        })
    }
}

fn find_default_file() -> Result<Option<PathBuf>> {
    let mut paths: Vec<PathBuf> = DEFAULT_FILE_NAMES
        .iter()
        .map(PathBuf::from)
        .filter(|path| path.is_symlink() || path.exists())
        .collect();
    if paths.len() > 1 {
        let message = format!("the current directory has both {}", DEFAULT_FILE_NAMES.join(" and "));
        return Err(Error::bad_input(message).fix("choose one with -f"));
    }
    Ok(paths.pop())
}

/// Returns the commands and their options, for generating completions and manuals.
pub fn command_line() -> clap::Command {
    Arguments::command()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create the cluster, resume its creation, or scale, upgrade or repair it
    Up(UpOptions),
    /// Delete the cluster and its disks
    Down {
        /// Delete the cluster with this id, if its state is lost
        #[arg(long)]
        id: Option<ClusterId>,
    },
    /// Show what `up` would do and why, and change nothing
    Plan(StageOption),
    /// Validate the cluster file, and show it with every default filled in
    Validate,
    /// Write the files that `up` would put on each machine, with secrets masked
    Render {
        /// A new or empty directory
        #[arg(id = "dir", value_name = "DIR")]
        output_directory: PathBuf,
    },
    /// Show the machines, and whether the cluster is ready
    Status,
    /// List your clusters
    List,
    /// Print the cluster's admin kubeconfig
    Kubeconfig {
        /// Print the path of the kubeconfig, a file that only you can read
        #[arg(long)]
        path: bool,
        /// Merge into the first file in KUBECONFIG, or ~/.kube/config, and set the current context. `down` reverts it
        #[arg(long, conflicts_with = "path")]
        merge: bool,
    },
    /// Open a shell or run a command on a machine, over SSH
    Ssh {
        /// A machine's name, with or without the cluster name prefix, or its host name
        node: String,
        /// The command. As with ssh, the arguments are joined and passed to the remote shell
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Print a machine's serial console log
    Logs {
        /// A machine's name, with or without the cluster name prefix, or its host name
        node: String,
    },
    /// Show the cluster's load balancer, DNS server and registry, and how to use them from this host
    Services,
    /// Print an Ansible inventory
    Inventory,
    /// Shut the machines down
    Stop,
    /// Start the machines, and converge the cluster to the last applied spec
    Start,
    /// Manage consistent snapshots of all machines
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Create a running cluster from a snapshot, on a separate network
    Clone {
        /// The name of the new cluster
        #[arg(id = "new", value_name = "NEW")]
        clone_name: String,
        /// The snapshot to clone [default: the newest]
        #[arg(long, value_name = "NAME")]
        snapshot: Option<String>,
    },
    /// Apply or remove only the cluster file's `addons`, on any Kubernetes cluster
    #[command(subcommand)]
    Addons(AddonsCommand),
    /// Write every download that the cluster needs into one archive, for an air-gapped host
    Bundle {
        /// The archive to write
        #[arg(default_value = "kprov-bundle.tar")]
        archive: PathBuf,
    },
    /// Write a minimal cluster file
    Init {
        /// The Kubernetes distribution: kubeadm, rke2 or okd
        #[arg(long)]
        distro: Option<String>,
    },
    /// Convert another tool's configuration to a cluster file, and list the differences
    Import {
        /// A file of libvirt-k8s-provisioner, RKE1, Terraform or kind; or a kubeinit spec such as okd-libvirt-3-2-2
        source: PathBuf,
    },
    /// Print a shell completion script
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the cluster file's JSON Schema, for editors
    Schema,
    /// Check this host's prerequisites, and show the command that fixes each problem
    Doctor,
    /// Manage node images, and load container images
    #[command(subcommand)]
    Image(ImageCommand),
    /// List the backends, and whether each is built in or a plug-in
    Backends,
}

#[derive(Debug, Subcommand)]
pub enum SnapshotCommand {
    /// Save the disks and memory of every machine, and kprov's state
    Save { snapshot: String },
    /// Revert the cluster to a snapshot
    Restore { snapshot: String },
    /// List the snapshots
    List,
    /// Delete a snapshot
    Delete { snapshot: String },
}

#[derive(Debug, Subcommand)]
pub enum AddonsCommand {
    /// Install and update add-ons, and remove those that the cluster file no longer lists
    Apply(AddonsOptions),
    /// Remove the add-ons that kprov installed
    Remove(AddonsOptions),
}

#[derive(Debug, Args)]
pub struct AddonsOptions {
    /// The add-on to select [default: all]
    #[arg(value_name = "NAME")]
    addon: Option<String>,
    /// The kubeconfig of a cluster that kprov did not create
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Do not wait for add-ons to become ready. A removal always waits, because its order matters
    #[arg(long)]
    no_wait: bool,
}

impl From<AddonsCommand> for AddonsRequest {
    fn from(command: AddonsCommand) -> Self {
        let remove = matches!(command, AddonsCommand::Remove(_));
        let (AddonsCommand::Apply(options) | AddonsCommand::Remove(options)) = command;
        Self {
            remove,
            only: options.addon,
            kubeconfig: options.kubeconfig,
            wait: !options.no_wait,
        }
    }
}

#[derive(Debug, Subcommand)]
pub enum ImageCommand {
    /// Bake the cluster's node image ahead of `up`
    Build {
        /// Build the image again, with the OS's current security updates. Existing machines do not change
        #[arg(long)]
        refresh: bool,
    },
    /// List the cache entries, and the images on the hypervisor
    List,
    /// Import a container image into every node's container runtime
    Load {
        /// An archive from `docker save` or `podman save`, plain or gzipped
        archive: PathBuf,
    },
    /// Delete the cache entries, and the images that no machine uses
    Prune,
}

#[derive(Debug, Args)]
pub struct UpOptions {
    #[command(flatten)]
    pub stage: StageOption,
    /// Show the critical path, and write a trace file for Perfetto
    #[arg(long, value_name = "TRACE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "kprov-trace.json")]
    pub timings: Option<PathBuf>,
    /// Read images and binaries from this archive, which `kprov bundle` wrote
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct StageOption {
    /// Stop after this stage
    #[arg(long, value_name = "STAGE", default_value = "addons", ignore_case = true)]
    until: StageName,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum StageName {
    /// Machines are powered on
    Machines,
    /// SSH connects, and the first boot is complete
    Reachable,
    /// Nodes are Ready, and pods reach each other
    Cluster,
    /// Add-ons are installed
    Addons,
}

impl StageOption {
    pub fn to_stage(&self) -> Stage {
        match self.until {
            StageName::Machines => Stage::Machines,
            StageName::Reachable => Stage::Reachable,
            StageName::Cluster => Stage::Cluster,
            StageName::Addons => Stage::Addons,
        }
    }
}
