fn main() -> std::process::ExitCode {
    kprov::App::default().distro(kprov_distro_example::Minimal).run()
}
