//! Denying device files under cgroup v2, which takes an eBPF program where v1 took a list.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::libc;

// From linux/bpf.h.
const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
const CHARACTER_DEVICE: u32 = 2;
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    operation: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

#[repr(C)]
struct Load {
    kind: u32,
    length: u32,
    instructions: u64,
    license: u64,
}

fn instruction(operation: u8, target: u8, source: u8, offset: i16, value: u32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    Instruction { operation, registers, offset, value }
}

/// Bars the group's processes from the character devices with these major and minor numbers.
pub fn deny(group: &Path, devices: &[(u32, u32)]) -> io::Result<()> {
    // Register 1 points at three words: the device's kind in the low half of the first, then its two numbers.
    let mut program = vec![
        instruction(LOAD_WORD, 2, 1, 0, 0),
        instruction(AND, 2, 0, 0, 0xffff),
        instruction(LOAD_WORD, 3, 1, 4, 0),
        instruction(LOAD_WORD, 4, 1, 8, 0),
    ];
    let answer = |allow| [instruction(SET, 0, 0, 0, allow), instruction(EXIT, 0, 0, 0, 0)];
    for &(major, minor) in devices {
        program.push(instruction(JUMP_UNLESS_EQUAL, 2, 0, 4, CHARACTER_DEVICE));
        program.push(instruction(JUMP_UNLESS_EQUAL, 3, 0, 3, major));
        program.push(instruction(JUMP_UNLESS_EQUAL, 4, 0, 2, minor));
        program.extend(answer(0));
    }
    program.extend(answer(1));

    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        length: program.len() as u32,
        instructions: program.as_ptr() as u64,
        license: c"Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: a successful load returns a new descriptor.
    let loaded = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let group = File::open(group)?;
    bpf(PROG_ATTACH, &[group.as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, ALLOW_MULTI])?;
    Ok(())
}

fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads `size_of::<T>()` bytes, and takes the fields that follow them as zero.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) })?
        as i32)
}
