//! The release that a kubeadm cluster's `version` resolves to.

use kprov_test_harness::{HttpFixture, Kprov};
use serde_json::json;

#[test]
#[ignore = "needs BusyBox"]
fn a_channel_or_a_release_line_resolves_to_the_published_release() {
    let server = HttpFixture::default();
    server.write("dl.k8s.io/release/stable.txt", "v1.37.4\n");
    server.write("dl.k8s.io/release/stable-1.36.txt", "v1.36.8");
    server.write("dl.k8s.io/release/stable-1.35.txt", "v1.36.8");
    for (version, expected_message) in [
        ("stable", "version: 1.37.4"),
        ("1.36", "version: 1.36.8"),
        ("1.35", "does not name a release of 1.35"),
    ] {
        let file = json!({ "version": version, "mirrors": server.mirrors(&["dl.k8s.io"]) });
        let kprov = Kprov::default().with_file(&file.to_string());
        kprov.run(&["validate"]);
        // `bundle` refuses any version but a release, and names the release.
        kprov.try_run(&["bundle"]).assert_output_contains(expected_message);
    }
}
