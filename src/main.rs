//! gpudog: a terminal dashboard and watchdog for GPU nodes.

fn main() -> std::process::ExitCode {
    gpudog::cli::main()
}
