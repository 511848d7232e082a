//! Stock cloud images, by name.

use kprov_core::{Error, Result};

#[derive(Clone, Copy)]
enum Release {
    /// By code name.
    Ubuntu(&'static str),
    /// By code name.
    Debian(&'static str),
    CentOsStream,
    Rocky,
    /// By the number of the compose that was released.
    Fedora(&'static str),
}

/// Each name ends with the release's version.
const CATALOG: [(&str, Release); 12] = [
    ("centos-stream-9", Release::CentOsStream),
    ("centos-stream-10", Release::CentOsStream),
    ("debian-12", Release::Debian("bookworm")),
    ("debian-13", Release::Debian("trixie")),
    ("fedora-43", Release::Fedora("1.6")),
    ("fedora-44", Release::Fedora("1.7")),
    ("fedora-45", Release::Fedora("1.4")),
    ("rocky-9", Release::Rocky),
    ("rocky-10", Release::Rocky),
    ("ubuntu-22.04", Release::Ubuntu("jammy")),
    ("ubuntu-24.04", Release::Ubuntu("noble")),
    ("ubuntu-26.04", Release::Ubuntu("resolute")),
];

/// Lists the names of stock images that `os` accepts in addition to `builtin`.
pub fn list_catalog_names() -> Vec<&'static str> {
    CATALOG.iter().map(|(name, _)| *name).collect()
}

pub struct StockImage {
    pub image_url: String,
    pub checksums_url: String,
}

impl StockImage {
    fn new(directory_url: &str, image_name: &str, checksums_name: &str) -> Self {
        Self {
            image_url: format!("{directory_url}/{image_name}"),
            checksums_url: format!("{directory_url}/{checksums_name}"),
        }
    }
}

pub fn find_image(name: &str) -> Result<StockImage> {
    let Some((_, release)) = CATALOG.iter().find(|(candidate, _)| *candidate == name) else {
        let help = format!(
            "use builtin, a file, a URL, or one of {}",
            list_catalog_names().join(", ")
        );
        return Err(Error::bad_input(format!("unknown OS `{name}`")).at(["os"]).fix(help));
    };
    let version = name.rsplit('-').next().unwrap_or_default();
    Ok(match release {
        Release::Ubuntu(code_name) => StockImage::new(
            &format!("https://cloud-images.ubuntu.com/releases/{code_name}/release"),
            &format!("ubuntu-{version}-server-cloudimg-amd64.img"),
            "SHA256SUMS",
        ),
        Release::Debian(code_name) => StockImage::new(
            &format!("https://cloud.debian.org/images/cloud/{code_name}/latest"),
            &format!("debian-{version}-generic-amd64.qcow2"),
            "SHA512SUMS",
        ),
        Release::CentOsStream => {
            let image_name = format!("CentOS-Stream-GenericCloud-{version}-latest.x86_64.qcow2");
            StockImage::new(
                &format!("https://cloud.centos.org/centos/{version}-stream/x86_64/images"),
                &image_name,
                &format!("{image_name}.SHA256SUM"),
            )
        }
        Release::Rocky => {
            let image_name = format!("Rocky-{version}-GenericCloud-Base.latest.x86_64.qcow2");
            StockImage::new(
                &format!("https://dl.rockylinux.org/pub/rocky/{version}/images/x86_64"),
                &image_name,
                &format!("{image_name}.CHECKSUM"),
            )
        }
        Release::Fedora(compose) => StockImage::new(
            &format!("https://dl.fedoraproject.org/pub/fedora/linux/releases/{version}/Cloud/x86_64/images"),
            &format!("Fedora-Cloud-Base-Generic-{version}-{compose}.x86_64.qcow2"),
            &format!("Fedora-Cloud-{version}-{compose}-x86_64-CHECKSUM"),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fedora_urls_contain_the_release_and_the_compose() {
        let directory_url = "https://dl.fedoraproject.org/pub/fedora/linux/releases/45/Cloud/x86_64/images";
        let image = find_image("fedora-45").unwrap();
        assert_eq!(
            image.image_url,
            format!("{directory_url}/Fedora-Cloud-Base-Generic-45-1.4.x86_64.qcow2")
        );
        assert_eq!(
            image.checksums_url,
            format!("{directory_url}/Fedora-Cloud-45-1.4-x86_64-CHECKSUM")
        );
    }
}
