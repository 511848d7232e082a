//! Moves a daemon out of the cgroups that systemd stops at a logout. A new session alone does not leave them.

use std::process::{Command, Stdio};

/// Gives the process `pid` a scope of its own if kprov runs in a login. A failure leaves the process where it is.
pub fn leave_login(pid: u32, description: &str) {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    if !cgroups.contains(":/user.slice/") {
        return;
    }
    // It blocks, since kprov may exit right after it has started a daemon.
    let result = Command::new("sh")
        .args(["-euc", include_str!("leave-login.sh"), "sh", &pid.to_string()])
        .arg(format!("kprov: {description}"))
        .stdin(Stdio::null())
        .output();
    match result {
        Ok(output) if output.status.success() => {}
        Ok(output) => {
            let cause = String::from_utf8_lossy(&output.stderr);
            tracing::warn!("{description} will end at logout: {}", cause.trim());
        }
        Err(error) => tracing::warn!("{description} will end at logout: {error}"),
    }
}
