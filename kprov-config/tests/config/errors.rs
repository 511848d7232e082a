//! The text and the position of errors, and the secrets that they omit.

use kprov_core::Error;

use crate::fixture::Fixture;

#[test]
fn all_errors_are_reported_in_source_order() {
    let text = "\
runtime: docker
pools:
  control-plane: { count: 2, memroy: 4G }
  worker:
    memory: 4096 # plenty
";
    let expected = "\
4 problems

kprov.yaml:1:1: runtime: no such runtime
  1 | runtime: docker
    |          ^^^^^^

kprov.yaml:3:20: pools.control-plane.count: a cluster has 1, 3 or 5 control planes, not 2
  3 | ... count: 2 ...
    |            ^
  help: use 1, 3 or 5: etcd needs a quorum, so an even number adds no fault tolerance

kprov.yaml:3:30: pools.control-plane.memroy: unknown key `memroy`
  3 | ... memroy: ...
    |     ^^^^^^
  help: did you mean `memory`?

kprov.yaml:5:5: pools.worker.memory: `4096` has no unit
  5 |     memory: 4096
    |             ^^^^
  help: write 4096MiB or 4096GiB, whichever is meant";
    assert_eq!(Fixture::new(text).get_error(), expected);
}

#[test]
fn each_invalid_file_has_one_error_with_line_and_cause() {
    let cases = [
        ("pools:\n\tworker: {}", 2, "indented with a tab"),
        ("pools:\n  worker:\n    count: 2\n\tcpus: 2", 4, "indented with a tab"),
        ("name:\u{a0}a\nos: builtin", 1, "no-break space"),
        ("// mine\n{\n  \"name\": \"a\"\n}", 1, "start a comment with `#`"),
        ("```yaml\nname: a\n```", 1, "Markdown fence"),
        ("name: a\nname: b", 2, "duplicate key, also defined on line 1"),
        ("x-a: &a {cpus: 1, cpus: 2}\npools: {worker: {<<: *a}}", 1, "duplicate"),
        ("name: a\n---\nname: b", 3, "second document"),
        ("name: a\n\0os: b", 2, "control character"),
        ("name: {{ name }}", 1, "template"),
        ("name: [a", 2, "invalid YAML"),
        ("- name: a", 1, "a cluster file is a mapping"),
        ("x-a: &a [*a]", 1, "its own anchor"),
        ("name: My_Lab", 1, "`my-lab`"),
        (
            "name: a23456789012345678901234567890123456789012345678",
            1,
            "at most 47",
        ),
        (
            "pools:\n  a23456789012345678901234567890123456789012345678901234567890: {}",
            2,
            "too long",
        ),
        ("distro: kubadm", 1, "did you mean `kubeadm`?"),
        ("hypervisor: {}", 1, "did you mean `hypervisors`?"),
        ("network:\n\u{a0}\u{a0}cni: routed", 2, "\\u{a0}"),
        ("rke2: {patches: []}", 1, "set `distro: rke2`"),
        ("os: ubunto-24.04", 1, "did you mean `ubuntu-24.04`?"),
        ("os: https://images.test/a.img", 1, "needs a checksum"),
        ("os: {url: 'https://images.test/a.img'}", 1, "`sha256` is missing"),
        ("os: gone.img", 1, "there is no file gone.img"),
        ("pools: [worker]", 1, "expected a mapping, found a list"),
        ("pools:\n  controlplane: {count: 3}", 2, "did you mean `control-plane`?"),
        ("pools:\n  control-plane: {count: three}", 2, "not an integer"),
        ("pools:\n  control-plane: {count: 0}", 2, "not 0"),
        ("pools:\n  control-plane: {cpus: 1}", 2, "at least 2"),
        (
            "pools:\n  control-plane: {role: worker}",
            2,
            "cannot have the role worker",
        ),
        ("pools:\n  w: {count: -1, machines: {2: {}}}", 2, "at least 0"),
        ("pools:\n  w:\n    machines: {2: {}}", 3, "no machine 2"),
        ("pools:\n  w:\n    machines: {0: {}}", 3, "from 1"),
        ("pools:\n  w:\n    machines: {1: {memory: 100M}}", 3, "at least 1GiB"),
        ("pools:\n  w:\n    machines: {1: {hostname: lab-bake}}", 3, "reserved"),
        (
            "pools:\n  w:\n    machines: {1: {hostname: lab-control-plane-1}}",
            3,
            "already belongs",
        ),
        (
            "pools:\n  w:\n    taints:\n    - a:NoExecute\n    - b:NoShedule",
            5,
            "did you mean `NoSchedule`?",
        ),
        (
            "pools:\n  w:\n    labels: {a b: c}",
            3,
            "not a Kubernetes label or taint key",
        ),
        ("pools:\n  w:\n    role: machine\n    labels: {a: b}", 4, "no labels"),
        ("pools:\n  w:\n    on: [qemo]", 3, "did you mean `qemu`?"),
        ("network:\n  cidr: 10.1.2.3/24", 2, "did you mean `10.1.2.0/24`?"),
        ("network:\n  cidr: 127.0.0.0/24", 2, "reserved range"),
        (
            "network:\n  cidr: 10.1.2.0/24\n  pod_cidr: 10.1.0.0/16",
            3,
            "overlaps network.cidr",
        ),
        ("network:\n  domain: cluster.local", 2, "the domain of Services"),
        ("login:\n  user: root", 2, "regular user"),
        ("login:\n  password: ''", 2, "is empty"),
        ("packages:\n  - htop; reboot", 2, "not a package name"),
        ("commands:\n  - echo a: b", 2, "in quotes"),
        ("registries:\n  https://r.test: {}", 2, "a registry host"),
        (
            "registries:\n  r.test: {username: me}",
            2,
            "both `username` and `password`",
        ),
        ("mirrors:\n  debain: http://m.test", 2, "did you mean `debian`?"),
    ];
    for (text, line, cause) in cases {
        let error = Fixture::new(text).get_error();
        assert!(
            error.starts_with(&format!("kprov.yaml:{line}:")) && error.contains(cause),
            "{text}\n\n{error}"
        );
    }
}

#[test]
fn non_utf8_file_is_rejected() {
    let utf16: Vec<u8> = "\u{feff}name: lab".encode_utf16().flat_map(u16::to_le_bytes).collect();
    Fixture::new(utf16).assert_error_contains("kprov.yaml:1: invalid UTF-8");
    Fixture::new(b"name: lab\n# caf\xe9").assert_error_contains("kprov.yaml:2: invalid UTF-8");
}

#[test]
fn no_error_shows_a_secret() {
    let files = [
        "login: {password: CANARY, user: 0}",
        "login:\n  user: 0 # was CANARY",
        "login:\n  pasword: CANARY",
        "login:\n  password:CANARY",
        "login: {password:CANARY}",
        "login: {password CANARY}",
        "login: {password: a,CANARY}",
        "login: {password: [CANARY]}",
        "login: {password: {CANARY}}",
        "login: {password: {env: [CANARY]}}",
        "login:\n  password: *CANARY",
        "login:\n  password: !CANARY",
        "login:\n  password: \"CANARY",
        "login:\n  password: CANARY: x",
        "login:\n  password: CANARY\n  password: CANARY",
        "login: {ssh_keys: ['-----BEGIN PRIVATE KEY----- CANARY']}",
        "proxy: http://me:CANARY@proxy.test",
        "os: https://me:CANARY@images.test/a.img",
        "hypervisors: {remote: {url: 'me:CANARY@host', password: CANARY}}",
        "hypervisors: {rack: {backend: absent, token: CANARY}}",
    ];
    let assignments = [
        "login.pasword=CANARY",
        "login={password: CANARY, user: 0}",
        "login.password=[CANARY",
        "CANARY",
    ];
    let assignment_fixtures = assignments.map(|assignment| Fixture::new("").with_set(assignment));
    for fixture in files.map(Fixture::new).into_iter().chain(assignment_fixtures) {
        let error = fixture.get_error();
        assert!(!error.contains("CANARY"), "{error}");
    }
    Fixture::new("login: {user: CANARY}").assert_error_contains("CANARY");
}

#[test]
fn explain_errors_adds_source_positions() {
    let text = "hypervisors:\n  remote:\n    url: https://vc.test\n    password: CANARY\n";
    let spec = Fixture::new(text)
        .with_set("hypervisors.remote.user=me")
        .load_spec()
        .unwrap();
    let build_error = |key| Error::failed("rejected").at(["hypervisors", "remote", key]);
    let error = spec
        .explain_errors(vec![
            build_error("user"),
            build_error("password"),
            build_error("port"),
            Error::failed("no position"),
        ])
        .to_string();
    for expected in [
        ":4:5: hypervisors.remote.password: rejected\n  4 |     password: ...\n",
        ":2:3: hypervisors.remote.port: rejected",
        "--set hypervisors.remote.user=me: hypervisors.remote.user: rejected",
        "\n\nno position",
    ] {
        assert!(error.contains(expected), "{error}");
    }
    assert!(!format!("{error}{spec:?}").contains("CANARY"));
}
