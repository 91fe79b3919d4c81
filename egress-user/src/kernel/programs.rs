//! Loads the embedded object and attaches its programs to a cgroup.
//!
//! This is aya's loader less the steps that would double start-up: it reads the kernel's BTF and
//! probes for features on every run, and its links would end enforcement with the process.

use super::verifier::{BROKER_HOOKS, Hook, NEEDS, PIN_HOOKS, SOCKET_HOOKS, Verifier, refused};
use super::{Maps, layout};
use crate::host::cgroup::Cgroup;
use crate::sys::bpf;
use anyhow::{Context, Result};
use aya::maps::{InodeStorage, MapData};
use aya_obj::Object;
use aya_obj::btf::BtfFeatures;
use egress_common::maps::PacketLayout;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::thread::ScopedJoinHandle;

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("egress.bpf.o");

const GATE: &str = "resolver_gate";
const DEVICES: &str = "open_device";
/// Only a kernel that is built with the BPF security module has this kind of map.
const PINNED: &str = "PINNED";

/// With more, the largest program alone would set the time.
const HELPER_THREADS: usize = 3;

pub struct Programs {
    pub maps: Maps,
    hooks: Vec<Hook>,
    /// Empty where the kernel refuses them.
    pin_hooks: Vec<Hook>,
    resolver_gate: OwnedFd,
    /// The security hooks are among the programs.
    pub has_lsm: bool,
    /// The packet hook refuses a hello whose bytes the sender could still change. A command's
    /// seccomp filter keeps it from sending one.
    pub sees_lent_pages: bool,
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
        Self::load_during(purpose, earlier, || ()).0
    }

    /// Does `work` meanwhile. Loading has a thread of its own in any case, since the pieces that
    /// a thread has freed are given back only when it ends.
    pub fn load_during<T>(
        purpose: Purpose,
        earlier: Option<&Attachment>,
        work: impl FnOnce() -> T,
    ) -> (Result<Self>, T) {
        crate::sys::process::share_one_heap();
        std::thread::scope(|scope| {
            let loading = std::thread::Builder::new()
                .spawn_scoped(scope, || Self::load_here(purpose, earlier));
            let done = work();
            (loading.context("cannot start a thread").and_then(finished), done)
        })
    }

    fn load_here(purpose: Purpose, earlier: Option<&Attachment>) -> Result<Self> {
        let mut object = Object::parse(OBJECT)?;
        let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
        let btf =
            object.fixup_and_sanitize_btf(&features)?.context("the embedded object has no BTF")?;
        let btf = bpf::load_btf(&btf.to_bytes())
            .map_err(|error| refused("the programs' type information", error))?;

        let definitions = std::mem::take(&mut object.maps);
        let create = |(name, definition): (&String, &aya_obj::Map)| {
            let map = MapData::create(definition.clone(), name, Some(btf.as_fd()))?;
            if !definition.data().is_empty() && name != layout::MAP {
                bpf::set_constants(&map, definition.data())?;
            }
            Ok((name.clone(), map.fd().as_fd().try_clone_to_owned()?))
        };
        let (optional, needed): (Vec<_>, Vec<_>) =
            definitions.iter().partition(|(name, _)| *name == PINNED);
        let mut maps = Maps(needed.into_iter().map(create).collect::<Result<_>>().context(NEEDS)?);
        maps.0.extend(optional.into_iter().flat_map(create));
        // An earlier layout takes this one's place, so a takeover keeps the check or fails to load.
        let new_layout = maps.data(layout::MAP)?;
        maps.0.extend(earlier.into_iter().flat_map(Attachment::reopen_maps));
        let code = object.functions.keys().map(|(section, _)| *section).collect();
        // The verifier refuses a program that uses a missing map.
        let number = |name| maps.0.get(name).map_or(-1, AsRawFd::as_raw_fd);
        let numbered = definitions.iter().map(|(name, map)| (name.as_str(), number(name), map));
        object.relocate_maps(numbered, &code)?;
        object.relocate_calls(&code)?;

        let verifier = Verifier { object: &object, btf: btf.as_fd() };
        let is_command = purpose == Purpose::Command;
        let found = if is_command { None } else { layout::find(&verifier) };
        let constants = found.unwrap_or(PacketLayout::UNKNOWN);
        bpf::set_constants(&new_layout, bytemuck::bytes_of(&constants))?;

        let singles = [GATE, DEVICES, layout::PROGRAM];
        let set_apart = [&singles[..], &SOCKET_HOOKS, &PIN_HOOKS, &BROKER_HOOKS].concat();
        let mut names: Vec<_> = object
            .programs
            .keys()
            .map(String::as_str)
            .filter(|name| !set_apart.contains(name))
            .collect();
        names.extend(is_command.then_some(DEVICES));
        names.sort_by_key(|name| verifier.size(name));

        // The verifier is most of start-up, so threads share the work, the largest first.
        let waiting = Mutex::new(names);
        let next = || waiting.lock().ok()?.pop();
        let work =
            || std::iter::from_fn(next).map(|name| verifier.hook(name)).collect::<Result<Vec<_>>>();
        std::thread::scope(|scope| {
            let helpers = [(); HELPER_THREADS]
                .map(|()| std::thread::Builder::new().spawn_scoped(scope, work));
            let (mut hooks, pin_hooks, has_lsm) = match verifier.security_hooks(&SOCKET_HOOKS) {
                Ok(hooks) => {
                    let pin_hooks = is_command.then(|| verifier.security_hooks(&PIN_HOOKS).ok());
                    (hooks, pin_hooks.flatten().unwrap_or_default(), true)
                }
                // A kernel may lack or forbid the broker's too. The command's init tries for real
                // which are in force, and with neither set it allows no unix socket.
                Err(_) => {
                    let wanted = BROKER_HOOKS.iter().filter(|_| is_command);
                    let hooks: Result<_> = wanted.map(|name| verifier.hook(name)).collect();
                    (hooks.unwrap_or_default(), Vec::new(), false)
                }
            };
            let (_, resolver_gate) = verifier.hook(GATE)?;
            hooks.extend(work()?);
            for helper in helpers {
                hooks.extend(finished(helper?)?);
            }
            let sees_lent_pages = found.is_some();
            Ok(Self { maps, hooks, pin_hooks, resolver_gate, has_lsm, sees_lent_pages })
        })
    }

    /// The programs stay until they are detached or the cgroup is removed.
    pub fn attach(&self, cgroup: &Cgroup) -> Result<()> {
        attach(&self.hooks, cgroup)
    }

    /// Keeps whatever runs in `cgroup` from removing, moving or replacing these files, from any
    /// mount namespace. Only the security module can do that.
    pub fn pin(
        &self,
        cgroup: &Cgroup,
        files: impl ExactSizeIterator<Item = io::Result<OwnedFd>>,
    ) -> Result<()> {
        if self.pin_hooks.is_empty() || files.len() == 0 {
            return Ok(());
        }
        let mut pinned: InodeStorage<MapData, u32> = self.maps.open(PINNED)?;
        for file in files {
            let file = file.context("cannot take a protected file from the caller")?;
            pinned.insert(&file, 0, 0).context("cannot pin a protected file")?;
        }
        attach(&self.pin_hooks, cgroup)
    }

    /// Lets only the sandbox's datagrams reach `socket`.
    pub fn guard(&self, socket: BorrowedFd) -> io::Result<()> {
        bpf::filter_socket(socket, self.resolver_gate.as_fd())
    }

    pub fn attachment(&self) -> Result<Attachment> {
        let map_id = |name: &String| Ok((name.clone(), self.maps.data(name)?.info()?.id()));
        let program_id =
            |(attach_type, fd): &Hook| Ok((*attach_type, bpf::program_id(fd.as_fd())?));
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

fn finished<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().ok().context("a thread panicked")?
}

fn attach(hooks: &[Hook], cgroup: &Cgroup) -> Result<()> {
    hooks.iter().try_for_each(|(attach_type, program)| {
        bpf::attach(program.as_fd(), cgroup.as_fd(), *attach_type).with_context(|| {
            let cgroup = cgroup.path().display();
            format!("cannot attach a program to {cgroup}: a parent cgroup may forbid it")
        })
    })
}

fn object_digest() -> u64 {
    let mut hasher = DefaultHasher::new();
    OBJECT.hash(&mut hasher);
    hasher.finish()
}
