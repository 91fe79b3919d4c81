//! Loads the embedded object and attaches its programs to a cgroup.
//!
//! This is aya's loader less the steps that would double start-up: it reads the kernel's BTF and
//! probes for features on every run, and its links would end enforcement with the process.

use super::{Maps, lsm};
use crate::host::cgroup::Cgroup;
use crate::sys::bpf::{self, Load};
use anyhow::{Context, Result, anyhow, bail};
use aya::maps::MapData;
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use aya_obj::{Object, ProgramSection};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("egress.bpf.o");

const GATE: &str = "resolver_gate";
const DEVICES: &str = "open_device";
const SECURITY_HOOKS: [&str; 3] = ["socket_post_create", "unix_stream_connect", "unix_may_send"];
const BROKER_HOOKS: [&str; 2] = ["connect_unix", "sendmsg_unix"];

/// With more, the largest program alone would set the time.
const HELPER_THREADS: usize = 3;
const VERIFIER_LOG_BYTES: usize = 16 << 20;
const VERIFIER_LINES_SHOWN: usize = 4;

pub struct Programs {
    pub maps: Maps,
    /// Each with its attach type.
    hooks: Vec<(u32, OwnedFd)>,
    resolver_gate: OwnedFd,
    /// Why the security hooks are not among the programs, if they are not.
    pub without_lsm: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Command,
    /// Something already running, which has no init of ours and whose devices are its runtime's
    /// affair.
    Attach,
}

/// Finds a sandbox's programs and maps again when the process that held them is gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attachment {
    object: u64,
    maps: BTreeMap<String, u32>,
    /// Attach types and program ids.
    programs: Vec<(u32, u32)>,
}

impl Programs {
    /// Nothing is enforced until [`Self::attach`]. With `earlier`, its maps are used again if they
    /// still exist and are of this release.
    pub fn load(purpose: Purpose, earlier: Option<&Attachment>) -> Result<Self> {
        let mut object = Object::parse(OBJECT)?;
        let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
        let btf =
            object.fixup_and_sanitize_btf(&features)?.context("the embedded object has no BTF")?;
        let btf = bpf::load_btf(&btf.to_bytes())
            .map_err(|error| refused("the programs' type information", error))?;

        let definitions = std::mem::take(&mut object.maps);
        let create = |(name, definition): (&String, &aya_obj::Map)| {
            let map = MapData::create(definition.clone(), name, Some(btf.as_fd()))?;
            if !definition.data().is_empty() {
                bpf::set_constants(&map, definition.data())?;
            }
            Ok((name.clone(), map.fd().as_fd().try_clone_to_owned()?))
        };
        let mut maps = Maps(definitions.iter().map(create).collect::<Result<_>>().context(NEEDS)?);
        maps.0.extend(earlier.into_iter().flat_map(Attachment::reopen_maps));
        let code = object.functions.keys().map(|(section, _)| *section).collect();
        let numbered =
            maps.0.iter().map(|(name, fd)| (name.as_str(), fd.as_raw_fd(), &definitions[name]));
        object.relocate_maps(numbered, &code)?;
        object.relocate_calls(&code)?;

        let verifier = Verifier { object: &object, btf: btf.as_fd() };
        let is_set_apart = |name: &&str| {
            [GATE, DEVICES]
                .iter()
                .chain(&SECURITY_HOOKS)
                .chain(&BROKER_HOOKS)
                .any(|other| other == name)
        };
        let mut names: Vec<_> =
            object.programs.keys().map(String::as_str).filter(|name| !is_set_apart(name)).collect();
        names.extend((purpose == Purpose::Command).then_some(DEVICES));
        names.sort_by_key(|name| verifier.size(name));

        // The verifier is most of start-up, so threads share the work, the largest first.
        let waiting = Mutex::new(names);
        let next = || waiting.lock().ok()?.pop();
        let work = || {
            std::iter::from_fn(next).map(|name| verifier.hook(name, 0)).collect::<Result<Vec<_>>>()
        };
        std::thread::scope(|scope| {
            let helpers = [(); HELPER_THREADS]
                .map(|()| std::thread::Builder::new().spawn_scoped(scope, work));
            let (mut hooks, without_lsm) = verifier.unix_hooks(purpose);
            let (_, resolver_gate) = verifier.hook(GATE, 0)?;
            hooks.extend(work()?);
            for helper in helpers {
                hooks.extend(helper?.join().ok().context("a thread panicked")??);
            }
            Ok(Self { maps, hooks, resolver_gate, without_lsm })
        })
    }

    /// The programs stay until they are detached or the cgroup is removed.
    pub fn attach(&self, cgroup: &Cgroup) -> Result<()> {
        self.hooks.iter().try_for_each(|(attach_type, program)| {
            bpf::attach(program.as_fd(), cgroup.as_fd(), *attach_type).with_context(|| {
                format!(
                    "cannot attach a program to {}: a parent cgroup may forbid it",
                    cgroup.path().display()
                )
            })
        })
    }

    /// Lets only the sandbox's datagrams reach `socket`.
    pub fn guard(&self, socket: BorrowedFd) -> io::Result<()> {
        bpf::filter_socket(socket, self.resolver_gate.as_fd())
    }

    pub fn attachment(&self) -> Result<Attachment> {
        let map_id = |name: &String| Ok((name.clone(), self.maps.data(name)?.info()?.id()));
        let program_id =
            |(attach_type, fd): &(u32, OwnedFd)| Ok((*attach_type, bpf::program_id(fd.as_fd())?));
        Ok(Attachment {
            object: object_digest(),
            maps: self.maps.0.keys().map(map_id).collect::<Result<_>>()?,
            programs: self.hooks.iter().map(program_id).collect::<Result<_>>()?,
        })
    }
}

impl Attachment {
    /// Takes off those of the programs that are still on `cgroup`.
    pub fn detach(&self, cgroup: &Cgroup) -> Result<()> {
        for (attach_type, id) in &self.programs {
            match bpf::program_by_id(*id)
                .and_then(|fd| bpf::detach(fd.as_fd(), cgroup.as_fd(), *attach_type))
            {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result
                    .with_context(|| format!("cannot detach from {}", cgroup.path().display()))?,
            }
        }
        Ok(())
    }

    /// Also covers `earlier`'s programs, while both sets may be attached.
    pub fn and(mut self, earlier: &Self) -> Self {
        self.programs.extend(&earlier.programs);
        self
    }

    /// A map lasts as long as an attached program uses it.
    fn reopen_maps(&self) -> impl Iterator<Item = (String, OwnedFd)> {
        let maps = (self.object == object_digest()).then_some(&self.maps).into_iter().flatten();
        maps.filter_map(|(name, id)| {
            Some((
                name.clone(),
                MapData::from_id(*id).ok()?.fd().as_fd().try_clone_to_owned().ok()?,
            ))
        })
    }
}

fn object_digest() -> u64 {
    let mut hasher = DefaultHasher::new();
    OBJECT.hash(&mut hasher);
    hasher.finish()
}

/// A relocated object, ready for the kernel.
struct Verifier<'a> {
    object: &'a Object,
    btf: BorrowedFd<'a>,
}

impl Verifier<'_> {
    fn size(&self, name: &str) -> usize {
        self.object.functions[&self.object.programs[name].function_key()].instructions.len()
    }

    /// Loads one program, and gives it with its attach type.
    fn hook(&self, name: &str, hook_id: u32) -> Result<(u32, OwnedFd)> {
        let program = &self.object.programs[name];
        let function = &self.object.functions[&program.function_key()];
        let (kind, attach_type) = placement(name, &program.section)?;
        let load = Load { name, program, function, btf: self.btf, kind, attach_type, hook_id };
        Ok((attach_type, verify(&load)?))
    }

    /// The security hooks; or else why not, and the broker's. A kernel may lack or forbid both
    /// sets. The command's init tries for real which is in force, and with neither it allows no
    /// unix socket.
    fn unix_hooks(&self, purpose: Purpose) -> (Vec<(u32, OwnedFd)>, Option<String>) {
        let ids = lsm::hook_ids(&SECURITY_HOOKS);
        match ids.and_then(|ids| ids.iter().map(|(name, id)| self.hook(name, *id)).collect()) {
            Ok(hooks) => (hooks, None),
            Err(error) => {
                let wanted = BROKER_HOOKS.iter().filter(|_| purpose == Purpose::Command);
                let hooks: Result<_> = wanted.map(|name| self.hook(name, 0)).collect();
                (hooks.unwrap_or_default(), Some(format!("{error:#}")))
            }
        }
    }
}

fn placement(name: &str, section: &ProgramSection) -> Result<(bpf_prog_type, u32)> {
    use bpf_attach_type::*;
    use bpf_prog_type::*;
    let (kind, attach_type) = match section {
        ProgramSection::SocketFilter => return Ok((BPF_PROG_TYPE_SOCKET_FILTER, 0)),
        _ if name == BROKER_HOOKS[0] => (BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UNIX_CONNECT),
        _ if name == BROKER_HOOKS[1] => (BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UNIX_SENDMSG),
        ProgramSection::LsmCgroup => (BPF_PROG_TYPE_LSM, BPF_LSM_CGROUP),
        ProgramSection::CgroupDevice => (BPF_PROG_TYPE_CGROUP_DEVICE, BPF_CGROUP_DEVICE),
        ProgramSection::CgroupSock { attach_type } => {
            (BPF_PROG_TYPE_CGROUP_SOCK, (*attach_type).into())
        }
        ProgramSection::CgroupSockAddr { attach_type } => {
            (BPF_PROG_TYPE_CGROUP_SOCK_ADDR, (*attach_type).into())
        }
        ProgramSection::CgroupSkb { attach_type: Some(attach_type) } => {
            (BPF_PROG_TYPE_CGROUP_SKB, (*attach_type).into())
        }
        other => bail!("the embedded object has a program of an unknown kind: {other:?}"),
    };
    Ok((kind, attach_type as u32))
}

/// Loads with no log, which is faster, and asks for one only to explain a refusal.
fn verify(load: &Load) -> Result<OwnedFd> {
    load.run(&mut []).map_err(|error| {
        let mut log = vec![0; VERIFIER_LOG_BYTES];
        let _ = load.run(&mut log);
        let log = std::ffi::CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(VERIFIER_LINES_SHOWN)..]
            .iter()
            .fold(String::new(), |text, line| text + " [" + line + "]");
        refused(&format!("the program {}{last}", load.name), error)
    })
}

const NEEDS: &str =
    "egress needs Linux 6.1 or later with cgroup BPF, and root with all its capabilities";

fn refused(what: &str, error: io::Error) -> anyhow::Error {
    anyhow!("the kernel refused {what}: {error}. {NEEDS}; `egress doctor` says what is missing")
}
