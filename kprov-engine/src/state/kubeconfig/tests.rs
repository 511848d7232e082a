use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kprov_core::{ErrorKind, Result, fs};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::file::{CURRENT_CONTEXT, parse_kubeconfig};
use super::merge::get_ca_data;
use super::operations::{merge_cluster, refresh_cluster, remove_cluster};
use super::record::{RECORD_FILE, STALE_RECORDS_DIRECTORY, encode_merges, read_merges};
use crate::state::directory::ClusterDirectory;

const USER_CONFIG: &str = "
apiVersion: v1
kind: Config
current-context: work
preferences: { colors: true }
contexts: [{ name: work, context: { namespace: '1.30' } }]
clusters: [{ name: work }]
users: [{ name: work, user: { token: 'yes' } }]
";

/// A `KPROV_HOME`, beside the file `config` that holds [`USER_CONFIG`].
struct Fixture {
    directory: TempDir,
    home: PathBuf,
    config: PathBuf,
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().join("home");
        let config = directory.path().join("config");
        std::fs::write(&config, USER_CONFIG).unwrap();
        Self {
            directory,
            home,
            config,
        }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn create_cluster_directory(&self, cluster: &str) -> ClusterDirectory {
        let cluster_directory = ClusterDirectory::open_unlocked(&self.home, cluster);
        cluster_directory.write_if_changed("state.json", "{}").unwrap();
        cluster_directory
    }

    async fn merge_cluster(&self, cluster: &str, ca_data: &str, destination: &Path) -> Result<String> {
        merge_cluster(
            &self.home,
            &self.create_cluster_directory(cluster),
            cluster,
            &build_kubeconfig(ca_data, "first"),
            destination,
        )
        .await
    }

    async fn delete_cluster(&self, cluster: &str) -> Result<()> {
        let cluster_directory = self.create_cluster_directory(cluster);
        let result = remove_cluster(&self.home, &cluster_directory).await;
        fs::remove(cluster_directory.get_path()).and(result)
    }
}

fn build_kubeconfig(ca_data: &str, server: &str) -> String {
    let cluster = json!({ "certificate-authority-data": ca_data, "server": server });
    json!({ "clusters": [{ "cluster": cluster }], "users": [{ "user": {} }] }).to_string()
}

fn read_kubeconfig(path: &Path) -> Value {
    parse_kubeconfig(&std::fs::read(path).unwrap()).unwrap()
}

fn assert_is_user_config(path: &Path) {
    assert_eq!(read_kubeconfig(path), parse_kubeconfig(USER_CONFIG.as_bytes()).unwrap());
}

#[tokio::test]
async fn a_merge_is_refreshed_and_removed_and_a_cluster_of_the_same_name_is_rejected() {
    let fixture = Fixture::new();
    let other = Fixture::new();
    for _ in 0..2 {
        assert_eq!(
            fixture.merge_cluster("lab", "A", &fixture.config).await.unwrap(),
            "kprov-lab"
        );
    }
    assert_eq!(
        other.merge_cluster("lab", "B", &fixture.config).await.unwrap_err().kind,
        ErrorKind::Conflict
    );
    other.delete_cluster("lab").await.unwrap();
    refresh_cluster(
        &fixture.create_cluster_directory("lab"),
        &build_kubeconfig("A", "second"),
    )
    .await
    .unwrap();
    let config = read_kubeconfig(&fixture.config);
    assert_eq!(config["clusters"][1]["cluster"]["server"], "second");
    assert_eq!(config[CURRENT_CONTEXT], "kprov-lab");

    fixture.delete_cluster("lab").await.unwrap();
    assert_is_user_config(&fixture.config);
}

#[tokio::test]
async fn current_context_never_names_a_deleted_cluster() {
    let fixture = Fixture::new();
    for (path, expected) in [(fixture.config.clone(), "work"), (fixture.get_path("new/config"), "")] {
        for cluster in ["a", "b"] {
            fixture.merge_cluster(cluster, cluster, &path).await.unwrap();
        }
        for cluster in ["a", "b"] {
            fixture.delete_cluster(cluster).await.unwrap();
        }
        assert_eq!(read_kubeconfig(&path)[CURRENT_CONTEXT], expected);
    }
}

#[tokio::test]
async fn the_inode_mode_and_links_are_kept() {
    let fixture = Fixture::new();
    let link = fixture.get_path("link");
    let dangling_link = fixture.get_path("dangling");
    symlink("config", &link).unwrap();
    symlink("absent", &dangling_link).unwrap();
    std::fs::set_permissions(&fixture.config, PermissionsExt::from_mode(0o640)).unwrap();
    std::fs::hard_link(&fixture.config, fixture.get_path("hard-link")).unwrap();
    for path in [&link, &dangling_link] {
        fixture.merge_cluster("lab", "A", path).await.unwrap();
        assert!(path.is_symlink());
    }
    for (name, expected_mode) in [("hard-link", 0o640), ("absent", 0o600)] {
        assert_eq!(read_kubeconfig(&fixture.get_path(name))[CURRENT_CONTEXT], "kprov-lab");
        assert_eq!(fixture.get_path(name).metadata().unwrap().mode() & 0o777, expected_mode);
    }
}

#[tokio::test(start_paused = true)]
async fn a_merge_waits_for_the_lock_file() {
    let fixture = Fixture::new();
    std::fs::write(fixture.get_path("config.lock"), "").unwrap();
    let release_lock = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_is_user_config(&fixture.config);
        std::fs::remove_file(fixture.get_path("config.lock")).unwrap();
    };
    tokio::join!(fixture.merge_cluster("lab", "A", &fixture.config), release_lock)
        .0
        .unwrap();
    assert!(!fixture.get_path("config.lock").exists());
}

#[tokio::test(start_paused = true)]
async fn a_locked_file_blocks_neither_the_other_files_nor_a_later_merge() {
    let fixture = Fixture::new();
    let second = fixture.get_path("second");
    std::fs::write(&second, USER_CONFIG).unwrap();
    for path in [&fixture.config, &second] {
        fixture.merge_cluster("lab", "A", path).await.unwrap();
    }
    std::fs::write(fixture.get_path("config.lock"), "").unwrap();
    assert_eq!(
        fixture.delete_cluster("lab").await.unwrap_err().kind,
        ErrorKind::Timeout
    );
    assert_is_user_config(&second);

    std::fs::remove_file(fixture.get_path("config.lock")).unwrap();
    fixture.merge_cluster("lab", "B", &fixture.config).await.unwrap();
    assert_eq!(get_ca_data(&read_kubeconfig(&fixture.config)["clusters"][1]), "B");
    fixture.delete_cluster("lab").await.unwrap();
    assert_is_user_config(&fixture.config);
    assert!(
        fs::entries(&fixture.home.join(STALE_RECORDS_DIRECTORY))
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn other_yaml_is_rejected_and_left_unchanged() {
    let fixture = Fixture::new();
    for text in [
        "name: lab",
        "{ apiVersion: v1, kind: ConfigMap }",
        "users: [ann, bob]",
        "- a",
        "kind: Config\n---\na: b",
    ] {
        std::fs::write(&fixture.config, text).unwrap();
        assert_eq!(
            fixture
                .merge_cluster("lab", "A", &fixture.config)
                .await
                .unwrap_err()
                .kind,
            ErrorKind::BadInput,
            "{text}"
        );
        assert_eq!(std::fs::read_to_string(&fixture.config).unwrap(), text);
    }
    for text in [
        "",
        "# comment",
        "{}",
        "clusters: null",
        "\u{feff}kind: Config\r\nclusters: []\r\n",
    ] {
        std::fs::write(&fixture.config, text).unwrap();
        fixture.merge_cluster("lab", "A", &fixture.config).await.unwrap();
    }
}

#[tokio::test]
async fn a_file_in_a_clusters_directory_is_rejected() {
    let fixture = Fixture::new();
    let cluster_file = fixture
        .create_cluster_directory("lab")
        .write_if_changed("kubeconfig", "")
        .unwrap();
    symlink(&cluster_file, fixture.get_path("link")).unwrap();
    for path in [
        cluster_file,
        fixture.get_path("link"),
        fixture.home.join("clusters/deleted/kubeconfig"),
    ] {
        assert_eq!(
            fixture.merge_cluster("lab", "A", &path).await.unwrap_err().kind,
            ErrorKind::BadInput
        );
    }
}

#[tokio::test]
async fn a_record_without_earlier_contexts_is_removed() {
    let fixture = Fixture::new();
    fixture.merge_cluster("lab", "A", &fixture.config).await.unwrap();
    let merge = json!({ "path": fixture.config, "name": "kprov-lab", "authority": "A", "previous_context": "work" });
    fixture
        .create_cluster_directory("lab")
        .write_if_changed(RECORD_FILE, &json!({ "format": 1, "merges": [merge] }).to_string())
        .unwrap();
    fixture.delete_cluster("lab").await.unwrap();
    assert_is_user_config(&fixture.config);
}

#[test]
fn the_record_of_release_0_1_0_is_read_completely() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/0.1.0/merged.json");
    let mut expected: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    expected["merges"][0]["earlier_contexts"] = json!([]);
    assert_eq!(
        serde_json::from_str::<Value>(&encode_merges(read_merges(&path).unwrap())).unwrap(),
        expected
    );
}
