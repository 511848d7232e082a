//! `speed KPROV [ROW...]`: times a build of kprov and its peers in turn.

mod clusters;
mod commands;
mod kcli;
mod machines;
mod measure;
mod stock;

use std::path::PathBuf;

use kprov_test_harness::Kprov;

type Row = (&'static str, fn(&Bench));

const ROWS: [Row; 10] = [
    ("offline", Bench::measure_offline_commands),
    ("commands", Bench::measure_machine_commands),
    ("vsphere", Bench::measure_vsphere),
    ("libvirt", Bench::measure_libvirt),
    ("big-image", Bench::measure_large_image),
    ("up", Bench::measure_up),
    ("life", Bench::measure_lifecycle),
    ("up-libvirt", Bench::measure_up_on_libvirt),
    ("up-wide", Bench::measure_up_with_three_workers),
    ("up-first", Bench::measure_first_up),
];

fn main() {
    let mut arguments = std::env::args().skip(1);
    let bench = Bench {
        program: arguments.next().expect("the first argument is kprov").into(),
    };
    let requested_rows: Vec<String> = arguments.collect();
    let names = ROWS.map(|(name, _)| name);
    if let Some(unknown) = requested_rows
        .iter()
        .find(|name| *name != "switch" && !names.contains(&name.as_str()))
    {
        panic!("unknown row {unknown}: use switch, {}", names.join(", "));
    }
    for (name, measure) in ROWS {
        if requested_rows.is_empty() || requested_rows.iter().any(|row| row == name) {
            measure(&bench);
        }
    }
}

struct Bench {
    program: PathBuf,
}

impl Bench {
    fn create_kprov(&self, file: &serde_json::Value) -> Kprov {
        Kprov::default()
            .with_program(&self.program)
            .with_file(&file.to_string())
    }
}
