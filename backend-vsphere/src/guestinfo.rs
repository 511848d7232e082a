//! Boot data in guestinfo, for cloud-init's VMware datasource and Ignition. Any user in a guest can read it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::provider::{BootData, MachineSpec};
use kprov_core::seed;

/// Every key that a guest reads. Keys that a machine does not need are cleared, since the clone source may have them.
pub const KEYS: [&str; 9] = [
    "guestinfo.metadata",
    "guestinfo.metadata.encoding",
    "guestinfo.userdata",
    "guestinfo.userdata.encoding",
    "guestinfo.vendordata",
    "guestinfo.vendordata.encoding",
    "guestinfo.ignition.config.data",
    "guestinfo.ignition.config.data.encoding",
    KERNEL_ARGUMENTS_KEY,
];
const KERNEL_ARGUMENTS_KEY: &str = "guestinfo.afterburn.initrd.network-kargs";

pub fn build_options(spec: &MachineSpec) -> Vec<(String, String)> {
    let encode_option = |key: &str, text: &str| {
        [
            (format!("guestinfo.{key}"), STANDARD.encode(text)),
            (format!("guestinfo.{key}.encoding"), "base64".to_owned()),
        ]
    };
    match &spec.boot {
        BootData::CloudInit(data) => {
            let mut metadata = seed::meta_data(data);
            metadata["network"] = data.network_config.clone();
            // cloud-init erases the user data after reading it.
            metadata["redact"] = ["userdata"].into();
            [
                encode_option("metadata", &metadata.to_string()),
                encode_option("userdata", &data.user_data),
            ]
            .concat()
        }
        BootData::Ignition { config } => {
            let mut options = encode_option("ignition.config.data", config).to_vec();
            if let Some(arguments) = &spec.links.kernel_arguments {
                options.push((KERNEL_ARGUMENTS_KEY.to_owned(), arguments.clone()));
            }
            options.push(("stealclock.enable".to_owned(), "TRUE".to_owned()));
            options
        }
    }
}
