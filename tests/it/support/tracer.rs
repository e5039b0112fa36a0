//! Kills a command, and all that it has started, just before a chosen one of its changes to a file
//! or a socket.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Makes a `ptrace` request that takes a number.
fn request(request: libc::c_uint, thread: i32, number: i32) {
    unsafe { libc::ptrace(request, thread, 0usize, number as usize) };
}

/// Whether the thread has stopped on its way into such a change.
fn is_at_change(thread: i32) -> bool {
    let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    unsafe { libc::ptrace(libc::PTRACE_GETREGS, thread, 0usize, &raw mut registers) };
    let is_file = || {
        let target = std::fs::read_link(format!("/proc/{thread}/fd/{}", registers.rdi));
        target.is_ok_and(|path| path.is_absolute() && !path.starts_with("/dev"))
    };
    // A thread stops both on its way into a system call and on its way out. Only on the way in does
    // the result's register hold `ENOSYS`.
    if registers.rax as i64 != -i64::from(libc::ENOSYS) {
        return false;
    }
    match registers.orig_rax as i64 {
        libc::SYS_write | libc::SYS_pwrite64 => is_file(),
        libc::SYS_openat => registers.rdx as i32 & libc::O_CREAT != 0,
        libc::SYS_open => registers.rsi as i32 & libc::O_CREAT != 0,
        libc::SYS_rename
        | libc::SYS_renameat
        | libc::SYS_renameat2
        | libc::SYS_unlink
        | libc::SYS_unlinkat
        | libc::SYS_rmdir => true,
        libc::SYS_chmod
        | libc::SYS_symlink
        | libc::SYS_ftruncate
        | libc::SYS_fsync
        | libc::SYS_fdatasync
        | libc::SYS_copy_file_range => true,
        libc::SYS_sendto | libc::SYS_writev => true,
        _ => false,
    }
}

/// `Err` with the number of changes if the command has ended before change number `point`.
pub fn kill_at(command: &mut Command, point: usize) -> Result<(), usize> {
    command
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    unsafe {
        command.pre_exec(|| {
            request(libc::PTRACE_TRACEME, 0, 0);
            Ok(())
        })
    };
    let leader = command.spawn().unwrap().id() as i32;
    let mut changes = 0;
    let mut status = 0;
    let mut is_first = true;
    while let thread @ 1.. = unsafe { libc::waitpid(-leader, &mut status, libc::__WALL) } {
        if !libc::WIFSTOPPED(status) {
            assert!(
                thread != leader || changes > point || status == 0,
                "{command:?} failed by itself"
            );
            continue;
        }
        if std::mem::take(&mut is_first) {
            let children =
                libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
            let options =
                libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL;
            request(libc::PTRACE_SETOPTIONS, thread, children | options);
        }
        let signal = libc::WSTOPSIG(status);
        // `PTRACE_O_TRACESYSGOOD` sets this bit in the stops that are for a system call.
        if signal == libc::SIGTRAP | 0x80 && is_at_change(thread) {
            changes += 1;
        }
        if changes > point {
            unsafe { libc::kill(-leader, libc::SIGKILL) };
        }
        // The stops that tracing causes end here. Any other signal goes on to the thread.
        let is_for_us = signal & 0x7f == libc::SIGTRAP || signal == libc::SIGSTOP;
        request(
            libc::PTRACE_SYSCALL,
            thread,
            if is_for_us { 0 } else { signal },
        );
    }
    assert!(!is_first, "this machine allows no `ptrace`");
    if changes > point {
        Ok(())
    } else {
        Err(changes)
    }
}
