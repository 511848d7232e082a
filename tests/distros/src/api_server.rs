//! The real etcd and kube-apiserver, as plain processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use kprov_pki::{CertifiedKey, TEN_YEARS};
use kprov_test_harness::{build_tool_command, find_free_port};
use serde::{Deserialize, Serialize};

use crate::api_client::{ApiClient, build_kubeconfig};
use crate::child_guard::ChildGuard;
use crate::polling::poll_until;

/// The bearer token of the user `admin`.
pub const ADMIN_TOKEN: &str = "token-of-admin";

const API_SERVER_FLAGS: &str = "
    --advertise-address=192.0.2.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.255.0.0/24
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key
    --client-ca-file=clients.crt --token-auth-file=tokens.csv --anonymous-auth=false --authorization-mode=RBAC
    --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key --service-account-issuer=fake
    --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
    --watch-cache=false --enable-priority-and-fairness=false";
const CONTROLLER_MANAGER_FLAGS: &str = "
    --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=1000
    --controllers=namespace,garbagecollector";

/// A cluster's CAs for serving and for client certificates.
#[derive(Clone, Serialize, Deserialize)]
pub struct CertificateAuthorities {
    pub server: CertifiedKey,
    pub client: CertifiedKey,
}

impl CertificateAuthorities {
    pub(crate) fn generate() -> Self {
        Self {
            server: CertifiedKey::generate_ca("server-ca").expect("a CA can be generated"),
            client: CertifiedKey::generate_ca("client-ca").expect("a CA can be generated"),
        }
    }

    fn issue_admin_certificate(&self) -> CertifiedKey {
        CertifiedKey::generate_client(&self.client, "system:admin", "system:masters", TEN_YEARS)
            .expect("the client CA can sign")
    }

    pub(crate) fn issue_serving_certificate(&self, names: &[&str]) -> CertifiedKey {
        CertifiedKey::generate_server(Some(&self.server), names).expect("the server CA can sign")
    }

    pub(crate) fn create_admin_client(&self, url: &str) -> ApiClient {
        ApiClient::new(
            url,
            Some(&self.server.certificate),
            Some(&self.issue_admin_certificate()),
        )
    }

    pub(crate) fn render_admin_kubeconfig(&self, url: &str) -> String {
        build_kubeconfig(
            url,
            Some(&self.server.certificate),
            Some(&self.issue_admin_certificate()),
        )
        .to_string()
    }
}

/// A kube-apiserver and its etcd, which are killed on drop.
pub struct ApiServer {
    /// A client with cluster-admin access.
    pub api: ApiClient,
    /// The path of a kubeconfig with cluster-admin access.
    pub kubeconfig: PathBuf,
    directory: PathBuf,
    processes: Vec<ChildGuard>,
}

impl ApiServer {
    /// Starts a server at `address`, with a certificate for `names` and its data in `directory`. Waits for `/readyz`.
    pub fn start(
        directory: &Path,
        authorities: &CertificateAuthorities,
        names: &[&str],
        (address, port): (&str, u16),
    ) -> Self {
        let url = format!("https://127.0.0.1:{port}");
        let identity = authorities.issue_serving_certificate(&[names, &["127.0.0.1"]].concat());
        fs::create_dir_all(directory).expect("the data directory can be created");
        for (name, content) in [
            ("tls.crt", &identity.certificate),
            ("tls.key", &identity.key),
            ("clients.crt", &authorities.client.certificate),
            ("tokens.csv", &format!("{ADMIN_TOKEN},admin,1\n")),
            ("kubeconfig", &authorities.render_admin_kubeconfig(&url)),
        ] {
            fs::write(directory.join(name), content).expect("the data directory is writable");
        }
        let mut server = Self {
            api: authorities.create_admin_client(&url),
            kubeconfig: directory.join("kubeconfig"),
            directory: directory.to_owned(),
            processes: Vec::new(),
        };
        let etcd_url = format!("http://127.0.0.1:{}", find_free_port());
        let peer_url = format!("http://127.0.0.1:{}", find_free_port());
        let etcd_flags = format!(
            "--data-dir=etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} \
             --listen-peer-urls={peer_url}"
        );
        server.spawn_process("etcd", &etcd_flags);
        server.spawn_process(
            "kube-apiserver",
            &format!("--etcd-servers={etcd_url} --bind-address={address} --secure-port={port} {API_SERVER_FLAGS}"),
        );
        poll_until("kube-apiserver /readyz", || {
            assert!(
                server.processes.iter_mut().all(ChildGuard::is_running),
                "etcd or kube-apiserver exited: {}",
                fs::read_to_string(directory.join("log")).unwrap_or_default()
            );
            server.api.is_ready()
        });
        server
    }

    /// Starts a server on loopback, with the namespace controller and the garbage collector, which deletions need.
    pub fn start_with_controllers(directory: &Path) -> Self {
        let authorities = CertificateAuthorities::generate();
        let mut server = Self::start(directory, &authorities, &[], ("127.0.0.1", find_free_port()));
        server.spawn_process("kube-controller-manager", CONTROLLER_MANAGER_FLAGS);
        server
    }

    fn spawn_process(&mut self, program: &str, flags: &str) {
        let log_file = File::options()
            .create(true)
            .append(true)
            .open(self.directory.join("log"))
            .expect("the data directory is writable");
        let mut command = build_tool_command(program);
        command
            .args(flags.split_whitespace())
            .current_dir(&self.directory)
            .env("GOGC", "400")
            .stderr(log_file);
        self.processes.push(ChildGuard::spawn(&mut command));
    }
}
