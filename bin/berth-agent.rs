fn main() -> std::process::ExitCode {
    berth_agent::main()
}
