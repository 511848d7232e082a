//! Calls that are cancelled, and then repeated or reverted.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::{images, networks};
use crate::conformance::context::{TestContext, generate_cluster_name};
use crate::conformance::outcome::{RuleError, RuleOutcome, require, require_hook};
use crate::provider::{DiskFormat, MachineSpec, Power};
use crate::{Context, Result};

/// When a call is cancelled, as fractions of the duration of a complete call. 0 is its first `await`.
const CANCELLATION_POINTS: [f64; 3] = [0.0, 0.35, 0.7];

/// Cancels calls of one method by dropping their futures.
struct CallCanceller {
    call_duration: Duration,
    has_cancelled: bool,
}

impl CallCanceller {
    /// Measures the duration of a complete call.
    async fn measure_call<T>(call: impl Future<Output = Result<T>>) -> Result<Self> {
        let started = Instant::now();
        call.await.context("the uncancelled call")?;
        Ok(Self {
            call_duration: started.elapsed(),
            has_cancelled: false,
        })
    }

    async fn cancel_at<T>(&mut self, point: f64, call: impl Future<Output = Result<T>>) -> Result<()> {
        match poll_with_timeout(self.call_duration.mul_f64(point), call).await {
            Some(result) => {
                result.context("a call that completed before its cancellation")?;
                Ok(())
            }
            None => {
                self.has_cancelled = true;
                // The hypervisor continues the submitted operation, as it does between two runs of kprov.
                tokio::time::sleep(self.call_duration.mul_f64(1.0 - point)).await;
                Ok(())
            }
        }
    }

    fn skip_unless_cancelled(&self) -> RuleOutcome {
        if self.has_cancelled {
            Ok(())
        } else {
            Err(RuleError::Skipped(
                "every call completed before it could be cancelled".to_owned(),
            ))
        }
    }
}

/// Starts `call`, and drops it if it has not completed within `timeout`.
async fn poll_with_timeout<T>(timeout: Duration, call: impl Future<Output = T>) -> Option<T> {
    let mut call = pin!(call);
    match std::future::poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await {
        Poll::Ready(result) => Some(result),
        Poll::Pending if timeout.is_zero() => None,
        Poll::Pending => tokio::time::timeout(timeout, call).await.ok(),
    }
}

/// An image that is listed, or that a repeated call has finished, can be used.
pub async fn ensure_image(context: &TestContext<'_>) -> RuleOutcome {
    let provider = &context.provider;
    let cluster = context.ensure_shared_cluster().await?;
    let image = context.write_blank_image(context.register_image_id(), DiskFormat::Raw)?;
    let spec = cluster.build_machine_spec(1, image.id);
    let mut canceller = CallCanceller::measure_call(provider.ensure_image(image.clone())).await?;
    for point in CANCELLATION_POINTS {
        images::delete_image(context, image.id).await?;
        canceller.cancel_at(point, provider.ensure_image(image.clone())).await?;
        if !context.has_image(image.id).await? {
            provider
                .ensure_image(image.clone())
                .await
                .context("ensure_image after a cancelled call")?;
            require!(
                context.has_image(image.id).await?,
                "a repeated ensure_image did not finish the image"
            );
        }
        context.create_machine(&spec).await?;
        context.delete_machine(&spec.machine).await?;
    }
    canceller.skip_unless_cancelled()
}

pub async fn ensure_network(context: &TestContext<'_>) -> RuleOutcome {
    let provider = &context.provider;
    let cluster = context.register_cluster(&generate_cluster_name()).await?;
    let mut canceller = CallCanceller::measure_call(provider.ensure_network(cluster.build_network_spec())).await?;
    for point in CANCELLATION_POINTS {
        context.delete_cluster(&cluster).await?;
        canceller
            .cancel_at(point, provider.ensure_network(cluster.build_network_spec()))
            .await?;
        context.delete_cluster(&cluster).await?;
        canceller
            .cancel_at(point, provider.ensure_network(cluster.build_network_spec()))
            .await?;
        networks::ensure_network_ready(context, cluster.build_network_spec()).await?;
    }
    canceller.skip_unless_cancelled()
}

pub async fn ensure_machine(context: &TestContext<'_>) -> RuleOutcome {
    let spec = MachineSpec {
        extra_disks_gib: vec![1],
        ..context.build_machine_spec().await?
    };
    let provider = &context.provider;
    let mut canceller = CallCanceller::measure_call(provider.ensure_machine(spec.clone())).await?;
    for point in CANCELLATION_POINTS {
        context.delete_machine(&spec.machine).await?;
        canceller
            .cancel_at(point, provider.ensure_machine(spec.clone()))
            .await?;
        context.delete_machine(&spec.machine).await?;
        canceller
            .cancel_at(point, provider.ensure_machine(spec.clone()))
            .await?;
        // The engine does not repeat the call for a machine that is listed as complete.
        if !context
            .find_machine(&spec.machine)
            .await?
            .is_some_and(|observed| observed.complete)
        {
            context.create_machine(&spec).await?;
        }
        context.set_power(&spec.machine, Power::On).await?;
    }
    // Only deleting the cluster reveals resources that the cancelled calls leaked.
    context.delete_cluster(&context.ensure_shared_cluster().await?).await?;
    canceller.skip_unless_cancelled()
}

pub async fn set_power(context: &TestContext<'_>) -> RuleOutcome {
    let provider = &context.provider;
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    let mut canceller = CallCanceller::measure_call(provider.set_power(spec.machine.clone(), Power::On)).await?;
    for point in CANCELLATION_POINTS {
        context.set_power(&spec.machine, Power::Off).await?;
        canceller
            .cancel_at(point, provider.set_power(spec.machine.clone(), Power::On))
            .await?;
        context.set_power(&spec.machine, Power::On).await?;
    }
    canceller.skip_unless_cancelled()
}

pub async fn delete_machine(context: &TestContext<'_>) -> RuleOutcome {
    let provider = &context.provider;
    let spec = context.build_machine_spec().await?;
    context.create_machine(&spec).await?;
    let mut canceller = CallCanceller::measure_call(provider.delete_machine(spec.machine.clone())).await?;
    for point in CANCELLATION_POINTS {
        context.create_machine(&spec).await?;
        canceller
            .cancel_at(point, provider.delete_machine(spec.machine.clone()))
            .await?;
        context.delete_machine(&spec.machine).await?;
    }
    context.create_machine(&spec).await?;
    canceller.skip_unless_cancelled()
}

/// A partially created network is listed as not ready, and can be completed or deleted.
pub async fn half_made_network(context: &TestContext<'_>) -> RuleOutcome {
    let cluster = context.ensure_shared_cluster().await?;
    let make_incomplete = async || -> RuleOutcome {
        require_hook(
            context.fixture.hooks.half_make_network(&cluster.owner).await,
            "`half_make_network`",
        )?;
        let listed = context.get_inventory(&cluster.owner).await?.networks;
        require!(
            matches!(&listed[..], [network] if !network.ready),
            "a partially created network is listed as {listed:?}"
        );
        Ok(())
    };
    make_incomplete().await?;
    networks::ensure_network_ready(context, cluster.build_network_spec()).await?;
    make_incomplete().await?;
    context.delete_cluster(&cluster).await
}

/// A partially created machine is not listed as complete, and can be completed or deleted.
pub async fn half_made_machine(context: &TestContext<'_>) -> RuleOutcome {
    let spec = context.build_machine_spec().await?;
    let make_incomplete = async || -> RuleOutcome {
        require_hook(
            context.fixture.hooks.half_make_machine(&spec.machine).await,
            "`half_make_machine`",
        )?;
        let observed = context.find_machine(&spec.machine).await?;
        require!(
            !observed.as_ref().is_some_and(|observed| observed.complete),
            "a partially created machine is listed as {observed:?}"
        );
        Ok(())
    };
    context.create_machine(&spec).await?;
    make_incomplete().await?;
    context.start_machine(&spec).await?;
    context.set_power(&spec.machine, Power::Off).await?;
    make_incomplete().await?;
    context.delete_machine(&spec.machine).await?;
    context.delete_cluster(&context.ensure_shared_cluster().await?).await
}
