//! The seed disk that cloud-init's NoCloud source reads.

use std::io::Cursor;

use hadris_iso::joliet::JolietLevel;
use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use serde_json::{Value, json};

use crate::provider::CloudInit;
use crate::{Context, Result, guest};

const SECTOR_BYTES: usize = 2048;

/// Builds cloud-init's instance metadata.
pub fn meta_data(data: &CloudInit) -> Value {
    json!({ "instance-id": data.instance_id, "local-hostname": data.hostname })
}

/// Builds an ISO 9660 image with the label `cidata`. It contains cloud-init's three files, and [`CloudInit::files`] as
/// `kprov-files.tar`.
pub fn iso(data: &CloudInit) -> Result<Vec<u8>> {
    let files = vec![
        InputEntry::file("kprov-files.tar", guest::archive(&data.files)),
        InputEntry::file("meta-data", meta_data(data).to_string()),
        InputEntry::file("network-config", data.network_config.to_string()),
        InputEntry::file("user-data", data.user_data.as_str()),
    ];
    let options = IsoFormatOptions {
        volume_name: "cidata".to_owned(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        sector_size: SECTOR_BYTES,
        features: CreationFeatures::joliet(JolietLevel::Level3),
        path_separator: PathSeparator::ForwardSlash,
        strict_charset: false,
    };
    let tree = InputTree::new(PathSeparator::ForwardSlash, files);
    let image = IsoImageWriter::create(Cursor::new(Vec::new()), tree, options).context("creating a seed disk")?;
    let mut image = image.into_inner();
    // A guest cannot read a partial last sector.
    image.resize(image.len().next_multiple_of(SECTOR_BYTES), 0);
    Ok(image)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::guest::GuestFile;

    #[test]
    #[ignore = "needs isoinfo and blkid"]
    fn other_programs_read_the_seed() {
        let data = CloudInit {
            instance_id: "1.30".to_owned(),
            hostname: "no".to_owned(),
            user_data: "#cloud-config\n{}\n".repeat(500),
            network_config: json!({ "version": 2 }),
            files: vec![GuestFile::new("/etc/hostname", "no")],
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, iso(&data).unwrap()).unwrap();
        let run_program = |program: &str, args: &[&str]| -> Vec<u8> {
            Command::new(crate::process::find(program).unwrap())
                .args(args)
                .arg(file.path())
                .output()
                .unwrap()
                .stdout
        };
        let read_member = |path: &str| run_program("isoinfo", &["-J", "-x", path, "-i"]);

        assert_eq!(run_program("blkid", &["-p", "-o", "value", "-s", "LABEL"]), b"cidata\n");
        assert_eq!(
            read_member("/meta-data"),
            br#"{"instance-id":"1.30","local-hostname":"no"}"#
        );
        assert_eq!(read_member("/network-config"), br#"{"version":2}"#);
        assert_eq!(read_member("/user-data"), data.user_data.as_bytes());
        assert_eq!(read_member("/kprov-files.tar"), guest::archive(&data.files));
    }
}
