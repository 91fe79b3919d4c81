//! The `bpf` commands that aya keeps to itself.

use super::{checked, new_descriptor};
use aya::maps::{HashMap, IterableMap, MapData};
use aya_obj::generated::{
    BPF_F_ALLOW_MULTI, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type,
};
use aya_obj::{Function, Program};
use bytemuck::Pod;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// Lets aya's typed maps hold the types that are shared with the kernel.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises no padding and no invalid values.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// `fill` may store pointers only to memory that outlives this call.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> libc::c_long {
    // SAFETY: the union holds only integers, and the kernel wants its unused ones zero.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: the size is that of the attributes, and their pointers are valid as said above.
    unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>())
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    new_descriptor(bpf(bpf_cmd::BPF_BTF_LOAD, |attributes| {
        attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    }))
}

/// Fills the map that stands for a section of constants, for good, so that the verifier can go by
/// them. `data` is as long as its one value.
pub fn set_constants(map: &MapData, data: &[u8]) -> anyhow::Result<()> {
    anyhow::ensure!(
        map.info()?.value_size() as usize == data.len(),
        "a section and its map differ in size"
    );
    let (key, number) = (0_u32, map.fd().as_fd().as_raw_fd() as u32);
    checked(bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
        attributes.__bindgen_anon_2.map_fd = number;
        attributes.__bindgen_anon_2.key = &raw const key as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = data.as_ptr() as u64;
    }))?;
    checked(bpf(bpf_cmd::BPF_MAP_FREEZE, |attributes| {
        attributes.__bindgen_anon_2.map_fd = number
    }))?;
    Ok(())
}

/// Removes an entry and gives its value, in one call.
pub fn take<K: Pod, V: Pod>(map: &HashMap<MapData, Plain<K>, Plain<V>>, key: K) -> io::Result<V> {
    // aya has checked that the map's keys and values have the sizes of these.
    let mut value = V::zeroed();
    checked(bpf(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_ELEM, |attributes| {
        attributes.__bindgen_anon_2.map_fd = map.map().fd().as_fd().as_raw_fd() as u32;
        attributes.__bindgen_anon_2.key = &raw const key as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = &raw mut value as u64;
    }))?;
    Ok(value)
}

pub struct Load<'a> {
    pub name: &'a str,
    pub program: &'a Program,
    pub function: &'a Function,
    pub btf: BorrowedFd<'a>,
    pub kind: bpf_prog_type,
    pub attach_type: u32,
    /// The kernel's BTF id of a security hook, or zero.
    pub hook_id: u32,
}

impl Load<'_> {
    /// The verifier explains itself in `log`, unless that is empty.
    pub fn run(&self, log: &mut [u8]) -> io::Result<OwnedFd> {
        let functions = self.function.func_info.func_info_bytes();
        let mut name = [0; 16];
        for (slot, byte) in name[..15].iter_mut().zip(self.name.bytes()) {
            *slot = byte as libc::c_char;
        }
        new_descriptor(bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            // SAFETY: any bytes are a valid value of this member.
            let load = unsafe { &mut attributes.__bindgen_anon_3 };
            load.prog_name = name;
            load.prog_type = self.kind as u32;
            load.expected_attach_type = self.attach_type;
            load.attach_btf_id = self.hook_id;
            load.insns = self.function.instructions.as_ptr() as u64;
            load.insn_cnt = self.function.instructions.len() as u32;
            load.license = self.program.license.as_ptr() as u64;
            load.prog_btf_fd = self.btf.as_raw_fd() as u32;
            load.func_info = functions.as_ptr() as u64;
            load.func_info_cnt = self.function.func_info.len() as u32;
            load.func_info_rec_size = self.function.func_info_rec_size as u32;
            if !log.is_empty() {
                load.log_level = 1;
                load.log_buf = log.as_mut_ptr() as u64;
                load.log_size = log.len() as u32;
            }
        }))
    }
}

/// Unlike a link, this attachment outlives the process. It lasts as long as the cgroup.
pub fn attach(program: BorrowedFd, cgroup: BorrowedFd, attach_type: u32) -> io::Result<()> {
    change_attachment(bpf_cmd::BPF_PROG_ATTACH, program, cgroup, attach_type, BPF_F_ALLOW_MULTI)
}

pub fn detach(program: BorrowedFd, cgroup: BorrowedFd, attach_type: u32) -> io::Result<()> {
    change_attachment(bpf_cmd::BPF_PROG_DETACH, program, cgroup, attach_type, 0)
}

fn change_attachment(
    command: bpf_cmd,
    program: BorrowedFd,
    cgroup: BorrowedFd,
    attach_type: u32,
    flags: u32,
) -> io::Result<()> {
    checked(bpf(command, |attributes| {
        attributes.__bindgen_anon_5.__bindgen_anon_1.target_fd = cgroup.as_raw_fd() as u32;
        attributes.__bindgen_anon_5.attach_bpf_fd = program.as_raw_fd() as u32;
        attributes.__bindgen_anon_5.attach_type = attach_type;
        attributes.__bindgen_anon_5.attach_flags = flags;
    }))
    .map(drop)
}

pub fn program_id(program: BorrowedFd) -> io::Result<u32> {
    Ok(program_info(program, &mut [])?.id)
}

/// A short program's instructions as the verifier left them. Zeroes follow its end, and stand for
/// all of it if the kernel will not show them.
pub fn translation(program: BorrowedFd) -> io::Result<[bpf_insn; 64]> {
    // SAFETY: an instruction holds only integers.
    let mut instructions: [bpf_insn; 64] = unsafe { std::mem::zeroed() };
    program_info(program, &mut instructions)?;
    Ok(instructions)
}

fn program_info(program: BorrowedFd, instructions: &mut [bpf_insn]) -> io::Result<bpf_prog_info> {
    // SAFETY: the structure holds only integers.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    info.xlated_prog_len = size_of_val(instructions) as u32;
    info.xlated_prog_insns = instructions.as_mut_ptr() as u64;
    checked(bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
        attributes.info.bpf_fd = program.as_raw_fd() as u32;
        attributes.info.info = &raw mut info as u64;
        attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
    }))?;
    Ok(info)
}

pub fn program_by_id(id: u32) -> io::Result<OwnedFd> {
    new_descriptor(bpf(bpf_cmd::BPF_PROG_GET_FD_BY_ID, |attributes| {
        attributes.__bindgen_anon_6.__bindgen_anon_1.prog_id = id;
    }))
}

pub fn filter_socket(socket: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    let program = program.as_raw_fd();
    let (value, len) = ((&raw const program).cast(), size_of_val(&program) as u32);
    // SAFETY: the option's value is one descriptor.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_BPF, value, len)
    };
    checked(result.into()).map(drop)
}
