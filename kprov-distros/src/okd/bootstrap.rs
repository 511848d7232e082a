//! Waiting until the cluster no longer needs the bootstrap machine.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::wait::{PollStatus, wait_until};
use kprov_core::{Error, ErrorKind, Result, fs, progress};
use kprov_kubernetes::ClusterClient;
use kprov_kubernetes::objects::{ObjectRef, is_condition_true};
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::layout::Role;
use kprov_model::script::Script;
use kprov_model::step::{Step, StepId, StepStatus};

use super::assets;

/// The installer's own timeouts: 20 minutes for the API, and 45 for the rest.
const BOOTSTRAP_TIMEOUT: Duration = Duration::from_secs(65 * 60);

pub fn build_bootstrap_step(client: &ClusterClient) -> Step<'_> {
    let purpose = "the control planes have to take over from the bootstrap machine";
    let status = StepStatus::from_bool(client.get_context().has_milestone(Milestone::Bootstrapped), purpose);
    Step::lossless(
        StepId::bootstrap(),
        purpose,
        status.into_check(),
        wait_for_bootstrap(client),
    )
}

async fn wait_for_bootstrap(client: &ClusterClient) -> Result<()> {
    let context = client.get_context().as_ref();
    let timeout = context.scale_timeout(BOOTSTRAP_TIMEOUT);
    let poll = || poll_bootstrap(client);
    if let Err(error) = wait_until("the bootstrap to complete", timeout, Duration::from_secs(3), poll).await {
        return Err(attach_bootstrap_logs(context, error).await);
    }
    context.record_milestone(Milestone::Initialized)?;
    context.record_milestone(Milestone::Bootstrapped)
}

async fn poll_bootstrap(client: &ClusterClient) -> Result<PollStatus<()>> {
    let reason = match find_pending_reason(client).await {
        Ok(None) => return Ok(PollStatus::Ready(())),
        Ok(Some(reason)) => reason,
        Err(error) if error.kind == ErrorKind::Timeout || error.is_retryable() => "the API server does not respond yet",
        Err(error) => return Err(error),
    };
    progress::note(reason);
    Ok(PollStatus::Pending(reason.to_owned()))
}

async fn find_pending_reason(client: &ClusterClient) -> Result<Option<&'static str>> {
    let objects = client.get_object_client().await?;
    let config_map = objects
        .get(&ObjectRef::new("v1/ConfigMap", "kube-system", "bootstrap"))
        .await?;
    if config_map.is_none_or(|config_map| config_map["data"]["status"] != "complete") {
        return Ok(Some(
            "ConfigMap kube-system/bootstrap does not have the status `complete`",
        ));
    }
    // Until its member is removed, the bootstrap machine is part of etcd's quorum.
    let etcd = objects
        .get(&ObjectRef::new("operator.openshift.io/v1/Etcd", "", "cluster"))
        .await?;
    if !etcd.is_some_and(|etcd| is_condition_true(&etcd, "EtcdBootstrapMemberRemoved")) {
        return Ok(Some("the bootstrap machine is still a member of etcd"));
    }
    Ok(None)
}

/// `openshift-install gather` runs the same script, but reaches only machines to which the host has a route.
async fn attach_bootstrap_logs(context: &dyn RuntimeContext, error: Error) -> Error {
    let Some(machine) = context.get_layout().list_by_role(Role::Bootstrap).next() else {
        return error;
    };
    progress::note("gathering the bootstrap machine's logs");
    let script = Script::read_only("journalctl -q -u release-image -u bootkube -n 20 -o cat | cut -c -300");
    let error = error.output(&context.run_script(machine, script).await.unwrap_or_default());

    let path = assets::get_directory(context).join("log-bundle.tar.gz");
    let script = Script::mutating(include_str!("scripts/gather-logs.sh"));
    if let Ok(output) = context.run_script(machine, script).await
        && let Ok(bundle) = STANDARD.decode(output.trim())
        && fs::write_private(&path, bundle).is_ok()
    {
        let path = path.display();
        return error.fix(format!(
            "run `openshift-install analyze --file {path}`; `kprov up` resumes waiting"
        ));
    }
    error
}
