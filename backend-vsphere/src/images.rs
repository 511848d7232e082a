//! Images: the user's template, and the templates that kprov creates.
//!
//! kprov's templates are in one folder per datastore, named by image id. Marking a VM as a template is the last step
//! of creating an image.

use std::path::Path;

use kprov_core::id::ImageId;
use kprov_core::provider::{Capture, ImageInfo, ImageSpec, Power};
use kprov_core::{Error, Result};

use crate::inventory_tree::InventoryTree;
use crate::machines::{build_options_spec, ignore_not_found};
use crate::package;
use crate::placement::Placement;
use crate::vcenter::VCenter;
use crate::vim::{Destination, Object, Ref};
use crate::vm::{self, Vm, key};

pub const PREFIX: &str = "kprov-image-";

pub fn format_image_folder_name(placement: &Placement) -> String {
    format!("kprov-images.{}", placement.datastore.id.id)
}

fn is_complete(image: &Object) -> bool {
    image.get_text("config.template") == "true"
}

/// The id changes whenever the template's configuration does.
pub fn compute_template_id(template: &Vm) -> ImageId {
    ImageId::of(&(
        "vsphere",
        template.0.get_text("config.instanceUuid"),
        template.0.get_text("config.changeVersion"),
    ))
}

impl VCenter {
    /// Lists kprov's images, incomplete ones included.
    async fn list_managed_images<'a>(&self, tree: &'a InventoryTree) -> Result<Vec<(ImageId, &'a Object)>> {
        let placement = self.get_placement().await?;
        let names = [format_image_folder_name(placement)];
        let (folder, missing) = placement.resolve_folder_path(tree, &names)?;
        let vms = tree
            .list_by_type(&["VirtualMachine"])
            .filter(|vm| missing.is_empty() && vm.get_reference("parent").as_ref() == Some(&folder));
        Ok(vms
            .filter_map(|vm| Some((vm.name().strip_prefix(PREFIX)?.parse().ok()?, vm)))
            .collect())
    }

    async fn find_managed_image(&self, tree: &InventoryTree, id: ImageId) -> Result<Option<Object>> {
        Ok(self
            .list_managed_images(tree)
            .await?
            .into_iter()
            .find(|(image_id, _)| *image_id == id)
            .map(|(_, image)| image.clone()))
    }

    pub async fn read_template(&self) -> Result<Option<Vm>> {
        match &self.get_placement().await?.template {
            Some(id) => self.read_existing(id).await.map(Some),
            None => Ok(None),
        }
    }

    /// Returns the template or VM to clone for the image `id`.
    pub async fn get_clone_source(&self, tree: &InventoryTree, id: ImageId) -> Result<Vm> {
        if let Some(image) = self.find_managed_image(tree, id).await?.filter(is_complete) {
            return self.read_existing(&image.id).await;
        }
        let template = self
            .read_template()
            .await?
            .filter(|template| compute_template_id(template) == id);
        template.ok_or_else(|| Error::not_found(format!("there is no image {id}")))
    }

    pub async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        let tree = self.retrieve_tree().await?;
        let complete = self
            .list_managed_images(&tree)
            .await?
            .into_iter()
            .filter(|(_, image)| is_complete(image));
        Ok(complete.map(|(id, _)| ImageInfo { id, bytes: None }).collect())
    }

    /// Deletes an incomplete image `id`, and returns the folder to create it in. Returns `None` if the image exists.
    async fn prepare_image_folder(&self, id: ImageId) -> Result<Option<Ref>> {
        self.wait_for_untracked_clones().await?;
        match self.find_managed_image(&*self.retrieve_tree().await?, id).await? {
            Some(image) if is_complete(&image) => return Ok(None),
            Some(incomplete) => ignore_not_found(self.vim.destroy(&incomplete.id).await)?,
            None => {}
        }
        self.ensure_folder(format_image_folder_name(self.get_placement().await?))
            .await
            .map(Some)
    }

    async fn convert_to_template(&self, image: &Ref) -> Result<()> {
        self.vim
            .create_snapshot(image, &vm::format_snapshot_name("base"), false)
            .await?;
        self.vim.mark_as_template(image).await
    }

    pub async fn upload_image(&self, image: &ImageSpec, temporary_dir: &Path) -> Result<()> {
        let Some(folder) = self.prepare_image_folder(image.id).await? else {
            return Ok(());
        };
        let placement = self.get_placement().await?;
        let (package, _temporary_dir) = package::build_package(image, temporary_dir).await?;
        let destination = Destination {
            name: &format!("{PREFIX}{}", image.id),
            folder: &folder,
            pool: &placement.pool.id,
            host: self.select_next_host(placement),
            datastore: &placement.datastore.id,
            network: &placement.network.id,
        };
        self.convert_to_template(&self.vim.import(&package, &destination).await?)
            .await
    }

    pub async fn capture_image(&self, capture: &Capture) -> Result<()> {
        let vm = self.get_vm(&capture.machine).await?;
        let Some(folder) = self.prepare_image_folder(capture.image).await? else {
            return Ok(());
        };
        if vm.power() != Power::Off {
            return Err(Error::conflict(
                "cannot capture an image from a VM that is not powered off",
            ));
        }
        let name = format!("{PREFIX}{}", capture.image);
        let config = build_options_spec(&vm, Vec::new());
        self.convert_to_template(&self.clone_into(&vm, &folder, &name, None, config).await?)
            .await
    }

    pub async fn delete_image(&self, id: ImageId) -> Result<()> {
        let tree = self.retrieve_tree().await?;
        let Some(image) = self.find_managed_image(&tree, id).await? else {
            return Ok(());
        };
        // Any VM may be a linked clone of the image, so all are read.
        let ids: Vec<Ref> = tree.list_by_type(&["VirtualMachine"]).map(|vm| vm.id.clone()).collect();
        let vms = self
            .vim
            .read(
                &ids,
                &[(
                    "VirtualMachine",
                    &["name", "config.extraConfig", "config.hardware.device"],
                )],
            )
            .await?;
        let directory = format!("{}/", image.name());
        let shares_disk = |vm: &Vm| {
            let mut chain = vm
                .list_disks()
                .into_iter()
                .flat_map(|disk| std::iter::successors(disk.find("backing/parent"), |backing| backing.find("parent")));
            vm.get_option(key::PARENT) == image.id.id
                || chain.any(|backing| backing.get_text("fileName").contains(&directory))
        };
        match vms
            .into_values()
            .map(Vm)
            .find(|vm| *vm.id() != image.id && shares_disk(vm))
        {
            Some(clone) => Err(Error::conflict(format!(
                "{} is a linked clone of the template {}",
                clone.0.name(),
                image.name()
            ))),
            None => ignore_not_found(self.vim.destroy(&image.id).await),
        }
    }
}
