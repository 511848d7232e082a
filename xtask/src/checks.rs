//! The static checks that need no compiler: rustfmt, ShellCheck and mypy.

use std::path::Path;

use crate::process::{Result, build_cargo_command, build_command, get_workspace_root, read_stdout};
use crate::schedule::Job;

pub fn list_check_jobs() -> Result<Vec<Job>> {
    let mut jobs = vec![Job::new("rustfmt", build_cargo_command(&["fmt", "--check", "--all"]))];
    let mut shellcheck = build_command("shellcheck", &[]);
    for path in read_stdout(build_command("git", &["ls-files", "-z"]))?.split_terminator('\0') {
        let absolute_path = get_workspace_root().join(path);
        // Git also lists files that are deleted in the working tree.
        if path.starts_with("tests/golden/") || !absolute_path.is_file() {
            continue;
        }
        if path.starts_with("examples/") && path.ends_with("/Cargo.toml") {
            let rustfmt = build_cargo_command(&["fmt", "--check", "--manifest-path", path]);
            jobs.push(Job::new(format!("rustfmt of {path}"), rustfmt));
        }
        if is_shell_script(path, &String::from_utf8_lossy(&std::fs::read(absolute_path)?)) {
            shellcheck.arg(path);
        }
    }
    jobs.push(Job::new("ShellCheck", shellcheck));
    let mypy_arguments = ["--strict", "--cache-dir=/dev/null", "tests/vsphere/tools/vim25-check"];
    jobs.push(Job::new("mypy", build_command("mypy", &mypy_arguments)));
    Ok(jobs)
}

fn is_shell_script(path: &str, content: &str) -> bool {
    // ShellCheck cannot parse Jinja.
    if path.ends_with(".j2") {
        return false;
    }
    let is_shell = |word: &str| Path::new(word).ends_with("sh") || Path::new(word).ends_with("bash");
    let shebang = content.lines().next().and_then(|line| line.strip_prefix("#!"));
    path.ends_with(".sh") || shebang.is_some_and(|shebang| shebang.split_whitespace().any(is_shell))
}

#[cfg(test)]
mod tests {
    use super::is_shell_script;

    #[test]
    fn shell_scripts_are_detected_by_extension_or_shebang() {
        assert!(is_shell_script("install.sh", "true"));
        assert!(!is_shell_script("install.sh.j2", "#!/bin/sh"));
        for shebang in ["#!/bin/sh -eu", "#!/usr/bin/env bash", "#!/bin/busybox sh"] {
            assert!(is_shell_script("install", shebang), "{shebang}");
        }
        for content in ["", "#!/usr/bin/fish", "#!/usr/bin/python3", "text\n#!/bin/sh"] {
            assert!(!is_shell_script("install", content), "{content}");
        }
    }
}
