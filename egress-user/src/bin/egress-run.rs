fn main() -> std::process::ExitCode {
    egress::cli::run_main()
}
