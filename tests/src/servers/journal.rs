//! What the servers really received. Each writes here before it answers.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::mock_dns::Question;

#[derive(Clone, Debug)]
pub struct Connection {
    pub to: SocketAddr,
    pub from: SocketAddr,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub to: SocketAddr,
    /// The name in the TLS hello.
    pub server_name: Option<String>,
    /// The `Host` header.
    pub host: String,
    pub method: String,
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body_length: u64,
}

#[derive(Clone, Debug)]
pub struct Datagram {
    pub to: SocketAddr,
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Received {
    pub connections: Vec<Connection>,
    /// How many connections have ended.
    pub closed: usize,
    /// The name in each TLS hello that arrived whole; empty for a hello with none.
    pub hellos: Vec<String>,
    pub requests: Vec<Request>,
    pub datagrams: Vec<Datagram>,
    /// What the mock DNS server was asked.
    pub questions: Vec<Question>,
}

impl Received {
    /// The `Host` header of each request.
    pub fn hosts(&self) -> Vec<&str> {
        self.requests.iter().map(|request| &*request.host).collect()
    }

    /// No connection and no datagram reached a server, DNS aside.
    #[track_caller]
    pub fn assert_nothing(&self) {
        let nothing = self.connections.is_empty() && self.datagrams.is_empty();
        assert!(nothing, "expected nothing to arrive: {self:#?}");
    }
}

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Received>>);

impl Journal {
    /// Looks at what has arrived, and leaves it there.
    pub fn peek<T>(&self, look: impl FnOnce(&Received) -> T) -> T {
        look(&self.0.lock().unwrap())
    }

    pub(crate) fn take(&self) -> Received {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub(super) fn record(&self, change: impl FnOnce(&mut Received)) {
        change(&mut self.0.lock().unwrap());
    }
}
