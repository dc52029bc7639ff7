//! The `p2pfuzz` command.

/// It asks for huge pages. With small ones, `check` spends two fifths of its time in page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    p2pfuzz::cli::main()
}
