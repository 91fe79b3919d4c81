//! Who is at the other end of a redirected query or connection.

use crate::kernel::Maps;
use crate::sys::bpf::{self, Plain};
use anyhow::Result;
use aya::maps::{HashMap, MapData};
use egress_common::event::Process;
use egress_common::maps::{Caller, Endpoint};
use egress_common::{Port, Protocol};
use lru::LruCache;
use std::cell::RefCell;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

const NAMES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub struct Callers {
    map: HashMap<MapData, Plain<Endpoint>, Plain<Caller>>,
    names: RefCell<LruCache<u32, String>>,
}

pub fn endpoint(address: SocketAddr, protocol: Protocol) -> Endpoint {
    Endpoint { address: address.ip().into(), port: Port::new(protocol, address.port()) }
}

pub fn socket_address(endpoint: Endpoint) -> SocketAddr {
    SocketAddr::new(endpoint.address.into(), endpoint.port.number())
}

impl Callers {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self { map: maps.callers()?, names: LruCache::new(NAMES_KEPT).into() })
    }

    pub fn of_datagram(&self, source: SocketAddr) -> Process {
        let found = self.map.get(&Plain(endpoint(source, Protocol::Udp)), 0);
        found.map(|Plain(caller)| caller.process).unwrap_or_default()
    }

    /// `None` unless the kernel sent this very connection here from the sandbox.
    pub fn of_connection(&self, source: SocketAddr) -> Option<Caller> {
        bpf::take(&self.map, endpoint(source, Protocol::Tcp)).ok()
    }

    /// Learns what [`Self::identify`] will need, while the process is still there.
    pub fn remember(&self, process: &Process) {
        if process.thread != process.pid {
            self.identify(process);
        }
    }

    /// The process's id and the name of its executable.
    pub fn identify(&self, process: &Process) -> (Option<u32>, Option<String>) {
        if process.pid == 0 {
            return (None, None);
        }
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches(['\0', '\n']).to_owned();
        if process.thread == process.pid {
            return (Some(process.pid), Some(text(&process.comm)));
        }
        // Threads have names of their own, such as `tokio-runtime-w`.
        let read = || {
            text(
                &std::fs::read(format!("/proc/{}/comm", process.pid))
                    .unwrap_or(process.comm.into()),
            )
        };
        (Some(process.pid), Some(self.names.borrow_mut().get_or_insert(process.pid, read).clone()))
    }
}
