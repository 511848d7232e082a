//! Installing a program in `/usr/bin`.

use kprov_model::recipe::{BakeStep, Recipe};
use kprov_model::script::render_script;

/// The new kubelet's file name until `kubeadm upgrade` has succeeded.
pub const STAGED_KUBELET: &str = "kubelet.staged";

/// Renders a script that installs its standard input as `program`.
pub fn render_install_script(program: &str) -> String {
    render_script(include_str!("scripts/install-program.sh"), &[("PROGRAM", program)])
}

/// Makes `recipe` leave the old kubelet in place. A new kubelet may reject flags that only `kubeadm upgrade` removes,
/// and a node that restarted in between would have no kubelet.
pub fn stage_kubelet(recipe: &mut Recipe) {
    for step in &mut recipe.steps {
        if let BakeStep::Run { script, .. } = step
            && *script == render_install_script("kubelet")
        {
            *script = render_install_script(STAGED_KUBELET);
        }
    }
}
