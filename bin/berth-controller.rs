fn main() -> std::process::ExitCode {
    berth_controller::main()
}
