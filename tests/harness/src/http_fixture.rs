//! A web server on loopback, for `mirrors`.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::{NativeCluster, build_tool_command, run, wait_until};

/// An HTTP server for a temporary directory. Dropping it stops the server.
#[derive(Debug)]
pub struct HttpFixture {
    /// The base URL, without a trailing slash.
    pub url: String,
    document_root: TempDir,
    server: Child,
}

/// Returns a TCP port that is unused on loopback.
pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .expect("loopback has a port")
        .port()
}

/// Waits until `port` accepts connections on loopback.
pub fn wait_for_port(port: u16) {
    wait_until("a server to listen", Duration::from_secs(20), || {
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
}

impl Default for HttpFixture {
    fn default() -> Self {
        Self::start(
            build_tool_command("busybox"),
            tempfile::tempdir().expect("the temporary directory is writable"),
        )
    }
}

impl HttpFixture {
    /// Starts a server on the loopback interface of the cluster's namespace.
    pub fn in_namespace(cluster: &NativeCluster) -> Self {
        let document_root = tempfile::tempdir_in(cluster.dir()).expect("the scratch directory is writable");
        cluster
            .netns()
            .enter(|| Self::start(cluster.build_host_command("busybox"), document_root))
    }

    fn start(mut busybox: Command, document_root: TempDir) -> Self {
        let port = find_free_port();
        let server = busybox
            .args(["httpd", "-f", "-p", &format!("127.0.0.1:{port}"), "-h"])
            .arg(document_root.path())
            .spawn()
            .expect("busybox starts");
        wait_for_port(port);
        Self {
            url: format!("http://127.0.0.1:{port}"),
            document_root,
            server,
        }
    }

    /// Returns the local path of the served file `name`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.document_root.path().join(name)
    }

    /// Serves `content` as the file `name`.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        let parent = path.parent().expect("the path is beneath the document root");
        fs::create_dir_all(parent).expect("the document root is writable");
        fs::write(path, content).expect("the document root is writable");
    }

    /// Publishes `version` of the chart `web`, whose only template is `template`.
    pub fn publish_chart(&self, version: &str, template: &str) {
        self.write(
            "web/Chart.yaml",
            format!("{{ apiVersion: v2, name: web, version: {version} }}"),
        );
        self.write("web/templates/all.yaml", template);
        run(build_tool_command("helm")
            .args(["package", "web"])
            .current_dir(&self.document_root));
        run(build_tool_command("helm")
            .args(["repo", "index", "."])
            .current_dir(&self.document_root));
    }

    /// Returns a `mirrors` value that maps each of `hosts` to the served directory of the same name.
    pub fn mirrors(&self, hosts: &[&str]) -> Value {
        hosts
            .iter()
            .map(|host| (format!("https://{host}"), format!("{}/{host}", self.url)))
            .collect()
    }
}

impl Drop for HttpFixture {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).ok();
    }
}
