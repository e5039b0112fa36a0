fn main() -> std::process::ExitCode {
    // Left alone, glibc keeps each thread's freed buffers, which adds a third to a build's peak memory.
    let cores = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(16) as i32;
    for (option, value) in [
        (libc::M_MMAP_THRESHOLD, 256 << 10),
        (libc::M_TRIM_THRESHOLD, 8 << 20),
        (libc::M_ARENA_MAX, cores),
    ] {
        // SAFETY: no other thread runs yet.
        unsafe { libc::mallopt(option, value) };
    }
    envbuild::main(std::env::args_os())
}

/// Takes the place of the C library's `statx`, and never asks for a file's time of birth.
///
/// Rust's standard library asks for that in every look at a file, and conda-forge's libfuse 3.18 never answers, so the
/// first look into a FUSE mount would hang.
///
/// # Safety
///
/// As for the system call: the kernel checks the pointers.
#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    folder: i32,
    path: *const libc::c_char,
    flags: i32,
    mask: u32,
    status: *mut libc::statx,
) -> i32 {
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        libc::syscall(
            libc::SYS_statx,
            folder,
            path,
            flags,
            mask & !libc::STATX_BTIME,
            status,
        ) as i32
    }
}
