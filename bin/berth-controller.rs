fn main() {
    berth_controller::main()
}
