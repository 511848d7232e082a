//! Images, which belong to no cluster.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use crate::conformance::context::{TestContext, generate_cluster_name};
use crate::conformance::disks;
use crate::conformance::outcome::{RuleError, RuleOutcome, allow_error, require, require_capability};
use crate::id::ImageId;
use crate::provider::{Capture, DiskFormat, Power};
use crate::{Context, ErrorKind, fs};

/// Imports an image, and deletes its source file.
async fn upload_image(context: &TestContext<'_>, format: DiskFormat) -> RuleOutcome<ImageId> {
    let image = context.write_blank_image(context.register_image_id(), format)?;
    for call in ["ensure_image", "a repeated ensure_image"] {
        context.provider.ensure_image(image.clone()).await.context(call)?;
        require!(
            context.has_image(image.id).await?,
            "after {call}, the image is not listed"
        );
    }
    let content = std::fs::read(&image.file).context("reading the image's file after ensure_image")?;
    require!(
        content == disks::build_blank_disk(format),
        "ensure_image changed the file that it was given"
    );
    fs::remove(&image.file)?;
    Ok(image.id)
}

pub async fn delete_image(context: &TestContext<'_>, image: ImageId) -> RuleOutcome {
    context.provider.delete_image(image).await.context("delete_image")?;
    require!(
        !context.has_image(image).await?,
        "after delete_image, the image is still listed"
    );
    Ok(())
}

/// An image depends on neither its source file nor a cluster that used it.
pub async fn repeated(context: &TestContext<'_>) -> RuleOutcome {
    let image = upload_image(context, DiskFormat::Raw).await?;
    let cluster = context.register_cluster(&generate_cluster_name()).await?;
    super::networks::ensure_network_ready(context, cluster.build_network_spec()).await?;
    context.start_machine(&cluster.build_machine_spec(1, image)).await?;
    context.delete_cluster(&cluster).await?;
    require!(context.has_image(image).await?, "delete_cluster deleted an image");
    delete_image(context, image).await
}

pub async fn qcow2(context: &TestContext<'_>) -> RuleOutcome {
    let image = upload_image(context, DiskFormat::Qcow2).await?;
    context
        .start_machine(&context.ensure_shared_cluster().await?.build_machine_spec(1, image))
        .await
}

pub async fn delete_absent(context: &TestContext<'_>) -> RuleOutcome {
    delete_image(context, context.register_image_id()).await
}

/// Either the deletion fails with a conflict, or the machine does not depend on the image.
pub async fn in_use(context: &TestContext<'_>) -> RuleOutcome {
    let image = upload_image(context, DiskFormat::Raw).await?;
    let spec = context.ensure_shared_cluster().await?.build_machine_spec(1, image);
    context.create_machine(&spec).await?;
    let deleted = context
        .provider
        .delete_image(image)
        .await
        .context("delete_image of an image in use");
    let is_kept = allow_error(ErrorKind::Conflict, deleted)?.is_none();
    require!(
        context.has_image(image).await? == is_kept,
        "the list of images contradicts the result of delete_image"
    );
    context.set_power(&spec.machine, Power::On).await?;
    context.delete_machine(&spec.machine).await?;
    delete_image(context, image).await
}

pub async fn template(context: &TestContext<'_>) -> RuleOutcome {
    let template = context.provider.describe().await.context("describe")?.template;
    let template = template.ok_or_else(|| RuleError::Skipped("the settings name no template".to_owned()))?;
    context
        .create_machine(
            &context
                .ensure_shared_cluster()
                .await?
                .build_machine_spec(1, template.image),
        )
        .await
}

/// Bakes as the engine does: runs a machine, captures it, and then deletes the machine and its base image.
async fn bake_image(context: &TestContext<'_>, export_to: Option<PathBuf>) -> RuleOutcome<ImageId> {
    let base = upload_image(context, DiskFormat::Raw).await?;
    let image = context.register_image_id();
    let spec = context.ensure_shared_cluster().await?.build_machine_spec(1, base);
    context.start_machine(&spec).await?;
    context.set_power(&spec.machine, Power::Off).await?;
    let capture = Capture {
        machine: spec.machine.clone(),
        image,
        export_to,
    };
    for call in ["capture_image", "a repeated capture_image"] {
        context.provider.capture_image(capture.clone()).await.context(call)?;
        require!(context.has_image(image).await?, "after {call}, the image is not listed");
    }
    context.delete_machine(&spec.machine).await?;
    delete_image(context, base).await?;
    Ok(image)
}

pub async fn capture(context: &TestContext<'_>) -> RuleOutcome {
    let image = bake_image(context, None).await?;
    context
        .start_machine(&context.ensure_shared_cluster().await?.build_machine_spec(2, image))
        .await
}

pub async fn export(context: &TestContext<'_>) -> RuleOutcome {
    require_capability(context.capabilities.exports_images, "exports_images")?;
    let file = context.fixture.scratch_directory.join("disks/exported");
    fs::write_private(&file, "output of an earlier attempt")?;
    bake_image(context, Some(file.clone())).await?;
    let mut header = [0; 16];
    File::open(&file)
        .and_then(|mut file| file.read_exact(&mut header))
        .context("reading the exported image")?;
    require!(
        disks::is_standalone_qcow2(&header),
        "the exported image is not a standalone qcow2 file"
    );
    Ok(fs::remove(&file)?)
}
