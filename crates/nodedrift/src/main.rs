fn main() -> std::process::ExitCode {
    nodedrift::main()
}
