//! The binary. All of it is in the library, which the tests also use.

/// With glibc's allocator, the controller takes a quarter more CPU in a large cluster.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    nodedrift::main()
}
