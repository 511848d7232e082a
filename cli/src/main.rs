fn main() -> std::process::ExitCode {
    kprov::App::default().run()
}
