fn main() -> std::process::ExitCode {
    egress::cli::egress_main()
}
