//! The program: two adjustments to the C library, and then the library's `main`.

fn main() -> std::process::ExitCode {
    // By default glibc keeps each thread's freed buffers, which adds a third to a build's peak
    // memory.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for (option, value) in [
        (libc::M_MMAP_THRESHOLD, 256 << 10),
        (libc::M_TRIM_THRESHOLD, 8 << 20),
        (libc::M_ARENA_MAX, cores.min(16) as i32),
    ] {
        // SAFETY: no other thread runs yet.
        unsafe { libc::mallopt(option, value) };
    }
    envbuild::main(std::env::args_os())
}

/// Replaces the C library's `statx` with one that never asks for a file's creation time.
///
/// Rust's standard library asks for that time whenever it reads metadata. conda-forge's libfuse
/// 3.18 never answers such a request, so the first access to a FUSE mount would hang.
///
/// # Safety
///
/// As for the system call: the kernel checks the pointers.
#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    dir: i32,
    path: *const libc::c_char,
    flags: i32,
    mask: u32,
    status: *mut libc::statx,
) -> i32 {
    let mask = mask & !libc::STATX_BTIME;
    // SAFETY: the pointers are passed on as they came.
    unsafe { libc::syscall(libc::SYS_statx, dir, path, flags, mask, status) as i32 }
}
