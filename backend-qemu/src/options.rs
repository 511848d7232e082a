//! Builds a QEMU command line, escaping every value.

use std::fmt::Display;
use std::path::Path;

/// A comma-separated option list, such as `virtio-blk-pci,drive=disk0`.
#[derive(Clone, Debug, Default)]
pub struct Options(String);

impl Options {
    /// Starts a list with a driver's name or other constant options, which are not escaped.
    pub fn new(fixed_options: &'static str) -> Self {
        Self(fixed_options.to_owned())
    }

    /// Appends `key=value`. Commas in `value` are escaped by doubling.
    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        if !self.0.is_empty() {
            self.0.push(',');
        }
        self.0 += &format!("{key}={}", value.to_string().replace(',', ",,"));
        self
    }
}

impl From<&'static str> for Options {
    fn from(fixed_options: &'static str) -> Self {
        Self::new(fixed_options)
    }
}

/// The arguments of a QEMU process.
#[derive(Debug)]
pub struct Arguments(Vec<String>);

impl Arguments {
    /// Starts with no default devices, configuration or display.
    pub fn without_defaults() -> Self {
        Self(
            ["-nodefaults", "-no-user-config", "-display", "none"]
                .map(String::from)
                .into(),
        )
    }

    /// Adds a flag without an argument.
    pub fn add_flag(&mut self, flag: &'static str) -> &mut Self {
        self.0.push(flag.to_owned());
        self
    }

    /// Adds a flag with an option list.
    pub fn add(&mut self, flag: &'static str, options: impl Into<Options>) -> &mut Self {
        self.0.extend([flag.to_owned(), options.into().0]);
        self
    }

    /// Adds a flag whose argument QEMU does not parse as an option list.
    pub fn add_verbatim(&mut self, flag: &'static str, argument: impl Display) -> &mut Self {
        self.0.extend([flag.to_owned(), argument.to_string()]);
        self
    }

    /// Adds a QMP monitor that listens on `socket`.
    pub fn add_monitor(&mut self, socket: &Path) -> &mut Self {
        self.add(
            "-chardev",
            Options::new("socket,id=qmp,server=on,wait=off").with("path", socket.display()),
        )
        .add("-qmp", "chardev:qmp")
    }

    /// Adds the netdev `lan`, which connects to the switch. QEMU is the listener, since before 8.0 it cannot reconnect.
    pub fn add_switch_port(&mut self, socket: &Path) -> &mut Self {
        self.add(
            "-netdev",
            Options::new("stream,id=lan,server=on,addr.type=unix").with("addr.path", socket.display()),
        )
    }

    pub fn as_slice(&self) -> &[String] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    /// Splits a list as QEMU's manual describes.
    fn split_options(list: &str) -> Vec<String> {
        let mut items = vec![String::new()];
        let mut chars = list.chars().peekable();
        while let Some(next) = chars.next() {
            if next == ',' && chars.next_if_eq(&',').is_none() {
                items.push(String::new());
            } else {
                items.last_mut().unwrap().push(next);
            }
        }
        items
    }

    proptest! {
        #![proptest_config(crate::build_proptest_config())]

        #[test]
        fn values_are_escaped(first in "(,|=|\\PC){0,20}", second in "(,|=|\\PC){0,20}") {
            let list = Options::new("driver").with("a", &first).with("b", &second);
            prop_assert_eq!(split_options(&list.0), ["driver".to_owned(), format!("a={first}"), format!("b={second}")]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::build_proptest_config() })]

        #[test]
        #[ignore = "needs qemu-img"]
        fn qemu_opens_the_file_that_was_named(name in "x(,|,size=1|[ =:'\"\\\\\né])*") {
            let directory = tempfile::tempdir().unwrap();
            let file = directory.path().join(name.chars().take(100).collect::<String>());
            std::fs::write(&file, [0; 1024]).unwrap();
            let list = Options::new("driver=raw").with("file.filename", file.display()).with("offset", 512);
            let info = Command::new("qemu-img").args(["info", "--output=json", "--image-opts", &list.0]).output();
            let info: serde_json::Value = serde_json::from_slice(&info.unwrap().stdout).unwrap();
            prop_assert_eq!(&info["virtual-size"], 512);
        }
    }
}
