fn main() -> std::process::ExitCode {
    rejoin::cli::main()
}
