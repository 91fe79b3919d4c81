//! What the command may inherit. A socket made outside is not under the sandbox's programs, and an
//! open folder is not under its mounts.

use super::file_plan::FilePlan;
use crate::host::process as host;
use crate::sys::process;
use anyhow::{Result, bail};
use nix::sys::stat::major;
use nix::unistd::getpid;
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::net::{AddressFamily, SocketType, getpeername, sockopt};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::thread::{self, JoinHandle};

/// The driver of `/dev/null` and its like.
const MEMORY_DEVICES: u64 = 1;

pub struct Inherited {
    /// Pipes, files and terminals, above the standard streams.
    pub kept: Vec<RawFd>,
}

/// Pipes in place of the standard streams that are sockets, which could be aimed elsewhere, and
/// of protected files, which could be opened again for writing through `/proc/self/fd`.
pub struct StandIns(Vec<StandIn>);

struct StandIn {
    number: RawFd,
    is_input: bool,
    commands_end: OwnedFd,
    from: File,
    to: File,
}

pub struct Copying(Vec<JoinHandle<()>>);

fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}

pub fn terminal_device() -> Option<u64> {
    standard_streams()
        .into_iter()
        .find(IsTerminal::is_terminal)
        .and_then(|terminal| Some(fstat(terminal).ok()?.st_rdev))
}

impl Inherited {
    /// Call this before opening anything.
    pub fn survey() -> Result<Self> {
        let terminal = terminal_device();
        let is_plain = |(number, target): &(RawFd, std::path::PathBuf)| {
            fs::metadata(format!("/proc/self/fd/{number}")).is_ok_and(|file| {
                let kind = file.file_type();
                let is_harmless_device =
                    major(file.rdev()) == MEMORY_DEVICES || Some(file.rdev()) == terminal;
                // Handles on processes and namespaces pass for files, but have no path.
                kind.is_fifo()
                    || (kind.is_file() && target.is_absolute())
                    || (kind.is_char_device() && is_harmless_device)
            })
        };
        let open = host::descriptors(getpid())?.into_iter().filter(is_plain);
        Ok(Self { kept: open.map(|(number, _)| number).filter(|number| *number > 2).collect() })
    }

    /// Lets go of the launcher's copies, so that the other end of a pipe sees the command close it.
    pub fn release(&mut self) -> Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        Ok([0, 1]
            .into_iter()
            .chain(self.kept.drain(..))
            .try_for_each(|number| process::place(null.as_fd(), number))?)
    }

    pub fn stand_ins(&self, files: &FilePlan) -> Result<StandIns> {
        let (own, mut stand_ins) = (host::handle(getpid())?, Vec::new());
        for number in (0..=2).chain(self.kept.iter().copied()) {
            let original = host::borrow_descriptor(&own, number)?;
            let is_read_only = fcntl_getfl(&original)? & OFlags::ACCMODE == OFlags::RDONLY;
            let is_protected = || {
                fs::read_link(format!("/proc/self/fd/{number}"))
                    .is_ok_and(|path| files.protects(&path))
            };
            let is_input = match FileType::from_raw_mode(fstat(&original)?.st_mode) {
                FileType::Directory => bail!(
                    "a standard stream is a folder, which would lead past the sandbox's mounts"
                ),
                FileType::Socket if !is_fixed_to_its_peer(original.as_fd()) => number == 0,
                FileType::RegularFile if is_read_only && is_protected() => true,
                _ => continue,
            };
            let (reader, writer) = io::pipe()
                .map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)))?;
            let (commands_end, from, to) =
                if is_input { (reader, original, writer) } else { (writer, reader, original) };
            stand_ins.push(StandIn {
                number,
                is_input,
                commands_end,
                from: from.into(),
                to: to.into(),
            });
        }
        Ok(StandIns(stand_ins))
    }
}

/// Any other socket can be disconnected and connected again, or can send to any address.
fn is_fixed_to_its_peer(socket: BorrowedFd) -> bool {
    sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX)
        && sockopt::socket_type(socket).is_ok_and(|kind| kind != SocketType::DGRAM)
        && getpeername(socket).is_ok()
}

impl StandIns {
    /// In the init.
    pub fn put_in_place(&self) -> io::Result<()> {
        self.0
            .iter()
            .try_for_each(|stand_in| process::place(stand_in.commands_end.as_fd(), stand_in.number))
    }

    /// In the launcher, once it will start no more processes.
    pub fn start_copying(self) -> Copying {
        let threads =
            self.0.into_iter().filter_map(|StandIn { is_input, mut from, mut to, .. }| {
                // An error ends the copy, which the command sees as the end of its stream.
                let thread = thread::spawn(move || drop(io::copy(&mut from, &mut to)));
                (!is_input).then_some(thread)
            });
        Copying(threads.collect())
    }
}

impl Copying {
    /// Waits until the command's last output has gone out.
    pub fn finish(self) {
        self.0.into_iter().for_each(|thread| drop(thread.join()));
    }
}
