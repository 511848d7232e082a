//! Provides images: uploads them from the cache, or bakes them on a temporary machine.

use futures::future::try_join_all;
use kprov_core::provider::{Capture, Power};
use kprov_core::{Error, Result, progress};
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::layout::Machine;
use kprov_model::script::Script;
use kprov_model::step::{Stage, Step, StepId, StepStatus, Verb};
use tokio::sync::Mutex;

use super::network::get_network_step_id;
use crate::context::ClusterContext;
use crate::machines::connect::connect_to_machine;
use crate::machines::install::install_recipe;
use crate::machines::lifecycle::{create_machine, delete_machine};
use crate::machines::power::{set_power, wait_for_power_off};
use crate::node_image::{NodeImage, describe_bake_machine, format_bake_name, is_image_ready, render_seal_script};

/// Provides a command's images on their hypervisors.
pub struct ImageBuilder<'a> {
    context: &'a ClusterContext,
    images: &'a [NodeImage],
    bake_name: String,
    /// The machine that bakes has one name, and on a shared network one address.
    bake_lock: Mutex<()>,
}

impl<'a> ImageBuilder<'a> {
    pub fn new(context: &'a ClusterContext, images: &'a [NodeImage]) -> Self {
        Self {
            context,
            images,
            bake_name: format_bake_name(&context.get_layout().name),
            bake_lock: Mutex::default(),
        }
    }

    pub fn find_image(&self, machine: &Machine) -> Option<&'a NodeImage> {
        self.images.iter().find(|image| image.is_for(machine))
    }

    /// Builds a step for each image. Without images, it builds one that deletes the machine of an interrupted bake.
    pub fn build_steps(&self) -> Vec<Step<'_>> {
        if self.images.is_empty() && self.has_bake_machine() {
            let id = StepId::new(Verb::Delete, &self.bake_name);
            let run = delete_machine(self.context, &self.bake_name);
            return vec![
                Step::unconditional(id, "an interrupted bake left the machine", run).with_stage(Stage::Machines),
            ];
        }
        self.images.iter().map(|image| self.build_image_step(image)).collect()
    }

    fn build_image_step<'s>(&'s self, image: &'s NodeImage) -> Step<'s> {
        let check = async {
            let is_done = is_image_ready(self.context, image).await? && !self.has_bake_machine();
            Ok(StepStatus::from_bool(
                is_done,
                format!("the hypervisor has no image of {}", image.recipe.title),
            ))
        };
        Step::lossless(
            image.step.clone(),
            "machines need an image",
            check,
            self.ensure_image(image),
        )
        .with_stage(Stage::Machines)
        .depends_on([get_network_step_id(self.context, &image.model.hypervisor)])
    }

    fn has_bake_machine(&self) -> bool {
        self.context.hypervisors().find_machine(&self.bake_name).is_some()
    }

    pub async fn ensure_image(&self, image: &NodeImage) -> Result<()> {
        let context = self.context;
        let provider = context.hypervisors().get_provider(&image.model.hypervisor);
        if let Ok(_guard) = self.bake_lock.try_lock() {
            delete_machine(context, &self.bake_name).await?;
        }
        if !image.is_baked() {
            return ensure_base(context, image).await;
        }
        // Another process may be baking the same image, which is then ready when it releases the lock.
        let build_lock = context.image_cache().lock_image(image.id).await?;
        if is_image_ready(context, image).await? {
            return Ok(());
        }
        if let Some(cached) = context.image_cache().find_baked_image(image.id)? {
            return provider.ensure_image(cached).await;
        }
        if image.is_bundled {
            // Baking would store this release's image under the id of another.
            let error = Error::not_found(format!(
                "the bundle's image of {} is no longer in the cache",
                image.recipe.title
            ));
            return Err(error.fix("run `kprov up` again, with `--bundle` where there is no network"));
        }

        let _guard = self.bake_lock.lock().await;
        let machine = describe_bake_machine(context.get_layout(), &image.model, image.disk_gib);
        if let Err(error) = bake_image(context, &machine, image).await {
            return Err(context.hypervisors().attach_console(&machine.name, error).await);
        }
        progress::note("saving the image");
        let exported_title = image.format_title().filter(|_| provider.capabilities().exports_images);
        let capture = Capture {
            machine: context.hypervisors().get_machine_ref(&machine.name),
            image: image.id,
            export_to: exported_title.as_ref().map(|_| build_lock.get_staging_path()),
        };
        provider.capture_image(capture).await?;
        if let Some(title) = exported_title {
            build_lock.publish(&title)?;
        }
        delete_machine(context, &machine.name).await
    }
}

async fn ensure_base(context: &ClusterContext, image: &NodeImage) -> Result<()> {
    let Some(os) = &image.os else { return Ok(()) };
    let base = context
        .image_cache()
        .fetch_base(os, &image.recipe.list_deb_packages())
        .await?;
    context
        .hypervisors()
        .get_provider(&image.model.hypervisor)
        .ensure_image(base)
        .await
}

/// Boots `machine` from the base, runs the recipe, and leaves the machine sealed and off.
async fn bake_image(context: &ClusterContext, machine: &Machine, image: &NodeImage) -> Result<()> {
    let boot = async {
        ensure_base(context, image).await?;
        progress::note("booting the base image");
        context.state().update(|state| state.register_machine(machine))?;
        create_machine(context, machine, image.base).await?;
        set_power(context, machine, Power::On).await?;
        connect_to_machine(context, machine).await
    };
    let artifacts = image.recipe.list_artifacts().into_iter();
    tokio::try_join!(
        boot,
        try_join_all(artifacts.map(|artifact| context.image_cache().fetch_artifact(artifact)))
    )?;
    install_recipe(context, machine, &image.recipe, &image.model).await?;

    progress::note("sealing the image");
    match context
        .run_script(machine, Script::mutating(render_seal_script()))
        .await
    {
        Err(error) if !error.is_retryable() => Err(error),
        // A sealed machine refuses a retry, but it powers off only after it is sealed.
        _ => wait_for_power_off(context, machine).await,
    }
}
