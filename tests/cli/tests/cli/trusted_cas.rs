//! The files that `trusted_cas` accepts.

use kprov_pki::CertifiedKey;
use kprov_test_harness::{Kprov, run};

fn create_project(content: &[u8]) -> Kprov {
    let kprov = Kprov::default().with_file("name: lab\ntrusted_cas: [ca.crt]");
    std::fs::write(kprov.dir().join("ca.crt"), content).unwrap();
    kprov
}

/// Returns the sorted certificates that the worker gets.
fn render_certificates(kprov: &Kprov) -> Vec<String> {
    kprov.run(&["render", "output"]);
    let paths = run(kprov
        .build_host_command("find")
        .args(["output", "-path", "*worker-1*/trusted-cas/*.crt"]));
    let read_file = |path: &str| std::fs::read_to_string(kprov.dir().join(path)).unwrap();
    let mut certificates: Vec<String> = paths.lines().map(read_file).collect();
    certificates.sort();
    certificates
}

#[test]
fn each_common_encoding_gives_the_same_certificates() {
    let mut expected = ["first", "second"].map(|name| CertifiedKey::generate_ca(name).unwrap().certificate);
    expected.sort();
    let bundle = expected.concat();
    for text in [
        bundle.clone(),
        bundle.trim_end().to_owned(),
        format!("\u{feff}{}", bundle.replace('\n', "\r\n")),
        format!("# Corporate root\nsubject=CN=first\n{}\n\n{}", expected[0], expected[1]),
    ] {
        assert_eq!(
            render_certificates(&create_project(text.as_bytes())),
            expected,
            "{text}"
        );
    }

    let kprov = create_project(expected[0].as_bytes());
    let convert_to_der = "openssl x509 -in ca.crt -outform der -out ca.der && mv ca.der ca.crt";
    run(kprov.build_host_command("sh").args(["-c", convert_to_der]));
    assert_eq!(render_certificates(&kprov), expected[..1]);
}

#[test]
fn a_file_that_is_not_only_certificates_is_rejected_without_printing_it() {
    let ca = CertifiedKey::generate_ca("ca").unwrap();
    let key_line = ca.key.lines().nth(1).unwrap();
    for (text, expected_message) in [
        (format!("{}{}", ca.certificate, ca.key), "found a private key"),
        (String::new(), "found no certificate"),
        (format!("{}{:.200}", ca.certificate, ca.certificate), "truncated"),
        (
            ca.key.replace("PRIVATE KEY", "CERTIFICATE"),
            "block 1 is not an X.509 certificate",
        ),
    ] {
        let output = create_project(text.as_bytes())
            .try_run(&["validate"])
            .assert_exit_code(2)
            .assert_output_contains("kprov.yaml:2:")
            .assert_output_contains(expected_message);
        assert!(!output.stderr.contains(key_line), "{output:?}");
    }
}
