//! Asks the resolvers that the sandbox would have used. Each query is built afresh from a vetted
//! name and a type, so nothing else that the sandbox wrote leaves with it.

use super::answer::Answer;
use crate::host::random::random;
use crate::policy::Name;
use anyhow::{Context, Result, ensure};
use egress_common::Port;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{self, RecordType};
use resolv_conf::Config;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

/// The largest datagram that crosses the internet unfragmented.
pub const EDNS_BYTES: u16 = 1232;
/// A further try starts after this long, beside those still waiting.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(8);
const ROUNDS: usize = 2;
/// As many as the C library reads.
const MAX_SERVERS: usize = 3;

pub struct Upstream {
    servers: Vec<SocketAddr>,
    only_tcp: bool,
    /// The server that answered last.
    preferred: Cell<usize>,
    /// Each query needs a new random port. The socket for the next is made, and that of the last
    /// is closed, while nobody is waiting.
    ready: RefCell<Option<(usize, UdpSocket)>>,
    used: Cell<Option<UdpSocket>>,
}

impl Upstream {
    /// `text` is what `config` was read from.
    pub fn new(config: &Config, text: &str) -> Self {
        Self {
            servers: servers(text),
            only_tcp: config.use_vc,
            preferred: Cell::new(0),
            ready: RefCell::new(None),
            used: Cell::new(None),
        }
    }

    pub async fn ask(&self, name: &Name, kind: RecordType) -> Answer {
        let failure = Answer::empty(ResponseCode::ServFail);
        let Ok(name) = rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes)) else {
            return failure;
        };
        let question = Query::query(name, kind);
        let first = self.preferred.get();
        let mut turns =
            (0..ROUNDS * self.servers.len()).map(|turn| (first + turn) % self.servers.len());
        let mut tries = FuturesUnordered::new();
        let asking = async {
            loop {
                tries.extend(turns.next().map(|server| self.ask_one(server, &question)));
                tokio::select! {
                    biased;
                    outcome = tries.next() => if let Ok(answer) = outcome? { return Some(answer) },
                    () = sleep(RETRY_INTERVAL) => {}
                }
            }
        };
        timeout(DEADLINE, asking).await.ok().flatten().unwrap_or(failure)
    }

    /// To be called once an answer has gone out.
    pub fn prepare_next(&self) {
        self.used.take();
        let server = self.preferred.get();
        if self.ready.borrow().is_none() {
            self.ready.replace(self.connect(server).ok().map(|socket| (server, socket)));
        }
    }

    fn connect(&self, server: usize) -> Result<UdpSocket> {
        let server = self.servers[server];
        let family = if server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(
            family,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        net::connect(&socket, &server)?;
        Ok(UdpSocket::from_std(socket.into())?)
    }

    async fn ask_one(&self, server: usize, question: &Query) -> Result<Answer> {
        let mut query = Message::new(random()?, MessageType::Query, OpCode::Query);
        query.metadata.recursion_desired = true;
        query.add_query(question.clone()).edns.insert(Edns::new()).set_max_payload(EDNS_BYTES);
        let mut reply = self.exchange(server, &query).await?;
        // So says a server that does not know EDNS (RFC 6891, section 7).
        if matches!(reply.metadata.response_code, ResponseCode::FormErr | ResponseCode::NotImp) {
            query.edns = None;
            reply = self.exchange(server, &query).await?;
        }
        ensure!(is_an_answer(&reply));
        self.preferred.set(server);
        Ok(Answer::from_reply(&reply, &question.name, question.query_type))
    }

    async fn exchange(&self, server: usize, query: &Message) -> Result<Message> {
        let bytes = query.to_vec()?;
        if !self.only_tcp
            && let Some(reply) = self.exchange_datagrams(server, query, &bytes).await?
        {
            return Ok(reply);
        }
        let mut stream = TcpStream::connect(self.servers[server]).await?;
        write_framed(&mut stream, &bytes).await?;
        reply_to(query, &read_framed(&mut stream).await?).context("a reply to another query")
    }

    /// `None` if the reply does not fit in one.
    async fn exchange_datagrams(
        &self,
        server: usize,
        query: &Message,
        bytes: &[u8],
    ) -> Result<Option<Message>> {
        let ready = self.ready.take().filter(|(ready_for, _)| *ready_for == server);
        let socket = ready.map_or_else(|| self.connect(server), |(_, socket)| Ok(socket))?;
        net::send(&socket, bytes, net::SendFlags::empty())?;
        let mut buffer = Vec::with_capacity(2 * usize::from(EDNS_BYTES));
        let whole = loop {
            buffer.clear();
            socket.recv_buf(&mut buffer).await?;
            match reply_to(query, &buffer) {
                Some(reply) => break Some(reply).filter(|reply| !reply.metadata.truncation),
                // Some servers truncate in the middle of a record.
                None if buffer.starts_with(&bytes[..2]) && Message::from_vec(&buffer).is_err() => {
                    break None;
                }
                None => {}
            }
        };
        self.used.set(Some(socket));
        Ok(whole)
    }
}

fn is_an_answer(reply: &Message) -> bool {
    matches!(reply.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain)
}

fn reply_to(query: &Message, bytes: &[u8]) -> Option<Message> {
    let reply = Message::from_vec(bytes).ok()?;
    // A server that could not read the question does not repeat it.
    let is_about_it =
        reply.queries == query.queries || (reply.queries.is_empty() && !is_an_answer(&reply));
    let is_ours = is_about_it && reply.metadata.id == query.metadata.id;
    (is_ours && reply.metadata.message_type == MessageType::Response).then_some(reply)
}

/// Those that `resolv.conf` names. resolv-conf drops one whose interface is called `br-lan`.
pub fn servers(text: &str) -> Vec<SocketAddr> {
    let server = |line: &str| {
        let mut words = line.split(['#', ';']).next()?.split_ascii_whitespace();
        let word = words.next().filter(|keyword| *keyword == "nameserver").and(words.next())?;
        let (address, scope) = word.split_once('%').unwrap_or((word, "0"));
        Some(match address.parse().ok()? {
            IpAddr::V4(address) => (address, Port::DNS_NUMBER).into(),
            IpAddr::V6(address) => {
                let scope = scope.parse().or_else(|_| nix::net::if_::if_nametoindex(scope));
                SocketAddrV6::new(address, Port::DNS_NUMBER, 0, scope.unwrap_or(0)).into()
            }
        })
    };
    let named: Vec<_> =
        text.trim_start_matches('\u{feff}').lines().filter_map(server).take(MAX_SERVERS).collect();
    if named.is_empty() { vec![(Ipv4Addr::LOCALHOST, Port::DNS_NUMBER).into()] } else { named }
}

/// Over TCP, each message follows its length.
pub async fn read_framed(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_framed(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> Result<()> {
    Ok(stream.write_all(&[&u16::try_from(message.len())?.to_be_bytes(), message].concat()).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_read_as_libc_reads_them() {
        let read = |text| format!("{:?}", servers(text));
        let text = "\u{feff}nameserver 10.0.0.1 # a\r\n;nameserver 10.0.0.2\nnameserver x\n\
            nameserver\tfe80::1%lo\nnameserver fe80::2%no-such.1\nnameserver 10.0.0.4";
        assert_eq!(read(text), "[10.0.0.1:53, [fe80::1%1]:53, [fe80::2]:53]");
        assert_eq!(read("search a.test"), "[127.0.0.1:53]");
    }
}
