//! `up` on the in-memory provider with a real API server: killed at each stage, and with invalid certificate requests.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use kprov_core::provider::Power;
use kprov_engine::commands::{self, AddonsRequest};
use kprov_model::Bootstrapper;
use kprov_pki::CertifiedKey;
use kprov_test_distros::kubelet::{self, NodeIdentity};
use kprov_test_distros::okd::csr::{self, SigningRequest};
use kprov_test_distros::okd::{InstallPlan, cluster};
use kprov_test_distros::{ApiClient, ApiServer, CertificateAuthorities, releases, rke2};
use kprov_test_engine::{CallSelector, EngineFixture, FakeEnvironment, FaultKind, InjectionPoint};
use kprov_test_harness::{HttpFixture, copy_test_cache, find_free_port};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const API_HOST: &str = "api.lab.k8s.test";
const MAX_KILL_COUNT: u64 = 600;

/// The real engine and a real distro on fake machines. A test simulates the machines' services on another thread.
struct DistroFixture {
    engine_fixture: EngineFixture,
    runtime: Runtime,
    is_stopped: AtomicBool,
    mirror: HttpFixture,
    _cache_directory: tempfile::TempDir,
}

/// Stops both the simulation and the retries of `up` on drop, so that a panic in one thread ends the other.
struct StopGuard<'a>(&'a DistroFixture);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }
}

impl DistroFixture {
    fn new(distro: impl Bootstrapper + 'static) -> Self {
        let mirror = HttpFixture::default();
        let cache_directory = copy_test_cache();
        let cluster_file = json!({
            "name": "lab",
            "distro": distro.get_profile().name,
            "os": "./base.raw",
            "mirrors": mirror.mirrors(&["github.com"]),
            "pools": {
                "control-plane": { "count": 3 },
                "worker": { "count": 2 },
                "lb": { "services": ["balancer", "dns", "files"], "os": "./base.raw" },
            },
        });
        let engine_fixture = EngineFixture {
            cache: cache_directory.path().to_owned(),
            distro: Arc::new(distro),
            api_adapter: |client| client,
            ..EngineFixture::default()
        };
        engine_fixture.write_file("kprov.yaml", cluster_file.to_string());
        engine_fixture.environment.api_port.set(find_free_port()).unwrap();
        Self {
            engine_fixture,
            runtime: Runtime::new().unwrap(),
            is_stopped: AtomicBool::new(false),
            mirror,
            _cache_directory: cache_directory,
        }
    }

    fn get_environment(&self) -> &FakeEnvironment {
        &self.engine_fixture.environment
    }

    fn list_running_machines(&self) -> Vec<String> {
        let inventory = self.runtime.block_on(self.engine_fixture.get_inventory());
        inventory
            .machines
            .into_iter()
            .filter(|info| info.power == Power::On)
            .map(|info| info.machine.name)
            .collect()
    }

    /// Returns the scripts that ran on the machine `name`, each followed by its standard input.
    fn list_scripts(&self, name: &str) -> Vec<String> {
        self.get_environment().guests.get(name).scripts
    }

    /// Returns how many machines called `name` were created.
    fn get_generation(&self, name: &str) -> u32 {
        self.get_environment().guests.get(name).generation
    }

    fn get_node_identity(&self, name: &str) -> NodeIdentity {
        let request = self.engine_fixture.build_request(&[]);
        let layout = commands::validate_cluster(&self.engine_fixture.build_engine(), &request).unwrap();
        let machine = layout.machines.iter().find(|machine| machine.name == name).unwrap();
        let generation = self.get_generation(name);
        NodeIdentity {
            name: name.to_owned(),
            address: machine.address.unwrap().to_string(),
            boot_id: generation.to_string(),
            machine_id: generation.to_string(),
        }
    }

    fn start_api_server(&self, authorities: &CertificateAuthorities) -> ApiServer {
        let directory = self.engine_fixture.directory.path().join("api");
        let port = *self.get_environment().api_port.get().unwrap();
        ApiServer::start(&directory, authorities, &[API_HOST, "kubernetes"], ("127.0.0.1", port))
    }

    /// Calls `reconcile` with the names of the running machines, until a [`StopGuard`] is dropped.
    fn run_simulation(&self, mut reconcile: impl FnMut(Vec<String>)) {
        let _stop_guard = StopGuard(self);
        while !self.is_stopped.load(Ordering::Relaxed) {
            reconcile(self.list_running_machines());
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Runs `up`, and kills it at `point` or after `timeout`. Returns whether it finished first.
    fn try_up(&self, point: InjectionPoint, timeout: Duration) -> bool {
        let up = self
            .get_environment()
            .injector
            .try_with_fault(point, self.engine_fixture.run_up(&[]));
        let Ok((Some(result), _)) = self.runtime.block_on(async { tokio::time::timeout(timeout, up).await }) else {
            return false;
        };
        result.unwrap();
        true
    }

    fn describe_machine_state(&self) -> String {
        let markers: Vec<_> = self
            .list_running_machines()
            .iter()
            .map(|name| self.get_environment().guests.get(name).markers)
            .collect();
        let inventory = self.runtime.block_on(self.engine_fixture.get_inventory());
        format!("{markers:?} {inventory:?}")
    }

    /// Kills `up` before and after each mutating call, and in each long wait, until a run finishes.
    fn assert_up_resumes_after_kills(&self) {
        let mut call_index = 0;
        let mut kill_count = 0;
        let mut visited_states = HashSet::new();
        'runs: loop {
            for after_effect in [false, true] {
                assert!(!self.is_stopped.load(Ordering::Relaxed), "the simulation panicked");
                assert!(kill_count < MAX_KILL_COUNT, "`up` did not finish in {kill_count} runs");
                let point = InjectionPoint {
                    call: CallSelector::Number(call_index),
                    after_effect,
                    kind: FaultKind::Kill,
                };
                if self.try_up(point, Duration::from_secs(5 + kill_count / 20)) {
                    break 'runs;
                }
                kill_count += 1;
            }
            // Without progress, the call is one that every run repeats, so the next kill must come later.
            let has_progressed = visited_states.insert(self.describe_machine_state());
            call_index = if has_progressed { 0 } else { call_index + 1 };
        }
        eprintln!("`up` finished after {kill_count} kills");
        assert!(kill_count > 40);
        let planned_actions = self.runtime.block_on(self.engine_fixture.run_plan(&[])).unwrap();
        assert_eq!(planned_actions, Vec::<String>::new());
    }

    fn assert_each_machine_created_once(&self, expected_count: usize) {
        let machine_names = self.list_running_machines();
        assert_eq!(machine_names.len(), expected_count);
        for name in machine_names {
            assert_eq!(self.get_generation(&name), 1, "{name}");
        }
    }
}

#[test]
#[ignore = "needs kube-apiserver and upstream's CRDs"]
fn okd_resumes_after_each_kill_and_approves_no_invalid_csr_with_test_data() {
    let fixture = DistroFixture::new(kprov_distros::Okd);
    releases::publish_okd_tools(&fixture.mirror);
    let api_slot = OnceLock::new();
    thread::scope(|scope| {
        let _stop_guard = StopGuard(&fixture);
        scope.spawn(|| simulate_okd(&fixture, &api_slot));
        fixture.assert_up_resumes_after_kills();
        assert_only_valid_csrs_approved(&fixture, api_slot.get().unwrap());
        fixture.assert_each_machine_created_once(6);
        assert_eq!(fixture.get_generation("lab-bootstrap-1"), 1);
    });
}

/// Acts as the services on OKD's machines. Sets `api_slot` once the API server runs.
fn simulate_okd(fixture: &DistroFixture, api_slot: &OnceLock<ApiClient>) {
    let mut installation: Option<(ApiServer, InstallPlan)> = None;
    let mut started_machines = HashSet::new();
    fixture.run_simulation(|running_machines| {
        let has_bootstrap_machine = running_machines.iter().any(|name| name.contains("bootstrap"));
        if has_bootstrap_machine && installation.is_none() {
            let plan = find_served_install_plan(fixture);
            let server = fixture.start_api_server(&plan.authorities);
            let api = api_slot.get_or_init(|| server.api.clone()).clone();
            installation = Some((server, plan.clone()));
            thread::spawn(move || cluster::run_bootstrap(&api, &plan));
        }
        let Some((ApiServer { api, .. }, plan)) = &installation else {
            return;
        };
        assert!(
            has_bootstrap_machine || cluster::is_bootstrap_member_removed(api),
            "the bootstrap machine was deleted before its etcd member was removed"
        );
        for name in running_machines {
            if !started_machines.insert(name.clone()) {
                continue;
            }
            if name.contains("control-plane") {
                cluster::register_control_plane(api, &fixture.get_node_identity(&name));
            } else if name.contains("worker") {
                assert!(
                    cluster::is_bootstrap_member_removed(api),
                    "{name} started during bootstrap"
                );
                let api = api.clone();
                let identity = fixture.get_node_identity(&name);
                thread::spawn(move || cluster::join_worker(&api, &identity));
            }
        }
        cluster::reconcile_operators(api, plan);
    });
}

/// Extracts the plan from the last Ignition config that was uploaded to the file server.
fn find_served_install_plan(fixture: &DistroFixture) -> InstallPlan {
    let scripts = fixture.list_scripts("lab-lb-1");
    let config = scripts
        .iter()
        .rev()
        .find_map(|script| Some(&script[script.find(r#"{"ignition""#)?..]))
        .expect("the bootstrap machine's config is served before the machine starts");
    InstallPlan::from_ignition_config(&serde_json::from_str(config).unwrap())
}

fn modify_request(request: &SigningRequest, modify: impl FnOnce(&mut SigningRequest)) -> SigningRequest {
    let mut modified_request = request.clone();
    modify(&mut modified_request);
    modified_request
}

fn assert_only_valid_csrs_approved(fixture: &DistroFixture, api: &ApiClient) {
    let joined_node = fixture.get_node_identity("lab-worker-1");
    let joining_node = fixture.get_node_identity("lab-worker-2");
    api.delete_object(&joining_node.get_reference());
    let client = SigningRequest::build_client_request(&joining_node);
    let serving = SigningRequest::build_serving_request(&joined_node);
    let invalid_requests = [
        (
            "unknown-machine",
            modify_request(&client, |csr| csr.common_name = "system:node:unknown".into()),
        ),
        (
            "plain-machine",
            modify_request(&client, |csr| csr.common_name = "system:node:lab-lb-1".into()),
        ),
        ("existing-node", SigningRequest::build_client_request(&joined_node)),
        (
            "wrong-requester",
            modify_request(&client, |csr| {
                csr.requester = "system:serviceaccount:default:default".into()
            }),
        ),
        (
            "wrong-group",
            modify_request(&client, |csr| csr.organization = "system:admins"),
        ),
        ("wrong-usage", modify_request(&client, |csr| csr.usage = "server auth")),
        (
            "client-with-name",
            modify_request(&client, |csr| csr.alternative_names.push(joining_node.name.clone())),
        ),
        (
            "extra-name",
            modify_request(&serving, |csr| csr.alternative_names.push(API_HOST.into())),
        ),
        (
            "extra-address",
            modify_request(&serving, |csr| csr.alternative_names.push(joining_node.address.clone())),
        ),
        (
            "other-node",
            modify_request(&serving, |csr| csr.requester = "system:node:lab-control-plane-1".into()),
        ),
    ];
    for (name, request) in &invalid_requests {
        request.submit_as(api, name);
    }
    serving.submit_as(api, "valid");
    thread::scope(|scope| {
        scope.spawn(|| cluster::join_worker(api, &joining_node));
        fixture.runtime.block_on(fixture.engine_fixture.run_up(&[])).unwrap();
    });
    assert!(csr::is_approved(api, "valid"));
    for (name, _) in &invalid_requests {
        assert!(!csr::is_approved(api, name), "{name}");
    }
}

#[test]
#[ignore = "needs kube-apiserver"]
fn rke2_resumes_after_each_kill_and_adds_one_server_at_a_time() {
    let fixture = DistroFixture::new(kprov_distros::Rke2);
    releases::publish_rke2(&fixture.mirror, "1.35.7+rke2r1", false);
    thread::scope(|scope| {
        let _stop_guard = StopGuard(&fixture);
        scope.spawn(|| simulate_rke2(&fixture, scope));
        fixture.assert_up_resumes_after_kills();
        fixture.assert_each_machine_created_once(6);
        assert_addon_commands_run_only_addon_steps(&fixture);
    });
}

/// Acts as RKE2 on each machine on which its unit was started. Nodes register on threads of `scope`.
fn simulate_rke2<'scope>(fixture: &DistroFixture, scope: &'scope thread::Scope<'scope, '_>) {
    let mut server: Option<ApiServer> = None;
    let mut started_machines = HashSet::new();
    fixture.run_simulation(|running_machines| {
        for name in running_machines {
            let scripts = fixture.list_scripts(&name).concat();
            if !scripts.contains("restart --no-block rke2") || !started_machines.insert(name.clone()) {
                continue;
            }
            let server = server.get_or_insert_with(|| {
                fixture.start_api_server(&CertificateAuthorities {
                    server: extract_ca(&scripts, "server-ca"),
                    client: extract_ca(&scripts, "client-ca"),
                })
            });
            let api = server.api.clone();
            kubelet::create_dns_pod(&api, "kube-system", "k8s-app", "kube-dns");
            let identity = fixture.get_node_identity(&name);
            let is_server = name.contains("control-plane");
            scope.spawn(move || rke2::register_node(&api, &identity, is_server, Value::Null, || ()));
        }
        if let Some(server) = &server {
            rke2::reconcile_controllers(&server.api);
        }
    });
}

/// Extracts the CA `name` from the tar archive in `scripts`, which the first server received.
fn extract_ca(scripts: &str, name: &str) -> CertifiedKey {
    let extract_file = |extension: &str| {
        let (_, after_name) = scripts
            .split_once(&format!("tls/{name}.{extension}\0"))
            .expect("the first server received the CA");
        let content = &after_name[after_name.find("-----BEGIN").unwrap()..];
        content.split('\0').next().unwrap().to_owned()
    };
    CertifiedKey {
        certificate: extract_file("crt"),
        key: extract_file("key"),
    }
}

fn assert_addon_commands_run_only_addon_steps(fixture: &DistroFixture) {
    let engine_fixture = &fixture.engine_fixture;
    engine_fixture.write_file(
        "app.yaml",
        "{ apiVersion: v1, kind: ConfigMap, metadata: { name: app } }",
    );
    let manifest_path = engine_fixture.directory.path().join("app.yaml");
    let request = engine_fixture.build_request(&[&format!("addons.manifests.app={}", manifest_path.display())]);
    for (remove, expected_actions) in [(false, &["apply app"][..]), (false, &[]), (true, &["uninstall app"])] {
        let options = AddonsRequest {
            remove,
            wait: true,
            ..AddonsRequest::default()
        };
        let engine = engine_fixture.build_engine();
        let result = fixture
            .runtime
            .block_on(commands::run_addons(&engine, &request, &options));
        let actions: Vec<String> = result
            .unwrap()
            .actions
            .iter()
            .map(|action| action.id.to_string())
            .collect();
        assert_eq!(actions, expected_actions);
    }
}
