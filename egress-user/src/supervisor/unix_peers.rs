//! The unix sockets outside the sandbox: those that it may reach, and the names of the others.

use super::worker_process::Post;
use crate::host::sock_diag::{BoundUnixSocket, SockDiag};
use crate::host::unix_server::UnixServer;
use anyhow::Result;
use aya::maps::{HashMap, MapData};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// Listing the machine's sockets is too slow to do for each refusal of a flood.
const LIST_INTERVAL: Duration = Duration::from_millis(20);

pub struct UnixPeers {
    servers: Vec<UnixServer>,
    allowed: HashMap<MapData, u64, u32>,
    /// The cookies of the sockets that were bound before the sandbox began.
    earlier: HashSet<u64>,
    bound: Vec<BoundUnixSocket>,
    listed: Option<Instant>,
}

impl UnixPeers {
    pub fn open(post: &Post, sockets: &SockDiag) -> Result<Self> {
        let allowed = post.programs.maps.unix_allowed()?;
        let mut peers = Self {
            servers: post.spec.unix_servers.clone(),
            allowed,
            earlier: post.earlier_unix_sockets.clone(),
            bound: Vec::new(),
            listed: None,
        };
        peers.follow_restarts(sockets)?;
        Ok(peers)
    }

    /// Lets the sandbox reach an allowed server that has bound its socket anew.
    pub fn follow_restarts(&mut self, sockets: &SockDiag) -> Result<()> {
        if self.servers.is_empty() { Ok(()) } else { self.list(sockets) }
    }

    /// The address of a socket that the kernel has just refused.
    pub fn refused(&mut self, cookie: u64, sockets: &SockDiag) -> Option<String> {
        self.label(sockets, |socket| socket.cookie == cookie)
    }

    /// The address of the socket at `path`, if it is known that Landlock has refused that.
    pub fn refused_by_landlock(&mut self, path: &[u8], sockets: &SockDiag) -> Option<String> {
        fn plain(path: &[u8]) -> &[u8] {
            let path = if path.starts_with(b"/var/run/") { &path[b"/var".len()..] } else { path };
            path.split(|byte| *byte == 0).next().filter(|path| !path.is_empty()).unwrap_or(path)
        }
        let is_there =
            |socket: &BoundUnixSocket| socket.accepts && plain(&socket.name) == plain(path);
        let refused = self.label(sockets, is_there)?;
        // One that came later may be the sandbox's own, in a private folder.
        let mut there = self.bound.iter().filter(|socket| is_there(socket));
        there.all(|socket| self.earlier.contains(&socket.cookie)).then_some(refused)
    }

    fn label(
        &mut self,
        sockets: &SockDiag,
        is_meant: impl Fn(&BoundUnixSocket) -> bool,
    ) -> Option<String> {
        if self.listed.is_none_or(|listed| listed.elapsed() > LIST_INTERVAL) {
            self.list(sockets).ok()?;
        }
        self.bound.iter().find(|socket| is_meant(socket)).map(BoundUnixSocket::label)
    }

    fn list(&mut self, sockets: &SockDiag) -> Result<()> {
        (self.bound, self.listed) = (sockets.bound_unix_sockets()?, Some(Instant::now()));
        // One for each server: the sandbox can bind any number of sockets with the same name.
        let now = |server: &UnixServer| {
            self.bound.iter().rfind(|socket| socket.accepts && server.is(socket))
        };
        // A container's servers are in another network namespace, and so not on the list.
        let first = self.servers.iter().map(|server| server.cookie);
        let wanted: Vec<u64> =
            self.servers.iter().filter_map(now).map(|socket| socket.cookie).chain(first).collect();
        let gone: Vec<u64> =
            self.allowed.keys().flatten().filter(|cookie| !wanted.contains(cookie)).collect();
        gone.iter().try_for_each(|cookie| self.allowed.remove(cookie))?;
        Ok(wanted.iter().try_for_each(|cookie| self.allowed.insert(cookie, 0, 0))?)
    }
}
