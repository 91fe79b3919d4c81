//! Takes queries off the resolver's sockets, and sends the answers back.

use super::answer::Answer;
use super::lookup::{self, Note, Progress};
use super::upstream::{EDNS_BYTES, read_framed, write_framed};
use crate::policy::Name;
use crate::record::{Record, Traffic};
use crate::supervisor::worker::Worker;
use crate::supervisor::{backlog, events};
use anyhow::{Context, Result};
use egress_common::Decision;
use egress_common::event::Process;
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;

pub const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Datagrams that wait for the upstream or for a person. Past this they fail at once.
const MAX_WAITING: usize = 1024;
const MAX_QUERY_BYTES: usize = 1024;

pub async fn serve_udp(worker: Rc<Worker>, socket: OwnedFd) -> Result<()> {
    let socket = Rc::new(UdpSocket::from_std(socket.into())?);
    let places = Arc::new(Semaphore::new(MAX_WAITING));
    let mut buffer = [0; MAX_QUERY_BYTES];
    loop {
        let (len, client) = socket.recv_from(&mut buffer).await?;
        let Some(request) = Request::parse(&buffer[..len]) else { continue };
        worker.vigil.note_request();
        let outcome = match request.begin(&worker) {
            Progress::Done(outcome) => outcome,
            Progress::Waiting(name) => match places.clone().try_acquire_owned() {
                Ok(place) => {
                    let (worker, socket) = (worker.clone(), socket.clone());
                    spawn_local(Box::pin(wait_and_send(
                        worker, socket, client, request, name, place,
                    )));
                    continue;
                }
                Err(_) => Answer::empty(ResponseCode::ServFail).into(),
            },
        };
        send(&worker, &socket, client, request, outcome);
    }
}

async fn wait_and_send(
    worker: Rc<Worker>,
    socket: Rc<UdpSocket>,
    client: SocketAddr,
    request: Request,
    name: Name,
    _place: impl Sized,
) {
    let outcome = lookup::finish(&worker, name, request.query.query_type, || {
        worker.callers.of_datagram(client)
    })
    .await;
    send(&worker, &socket, client, request, outcome);
    worker.resolver.upstream.prepare_next();
}

fn send(
    worker: &Worker,
    socket: &UdpSocket,
    client: SocketAddr,
    request: Request,
    outcome: lookup::Outcome,
) {
    if let Ok(reply) = request.reply(outcome.answer, request.datagram_limit.into()) {
        // A client that misses its answer asks again.
        let _ = rustix::net::sendto(socket, &reply, rustix::net::SendFlags::empty(), &client);
    }
    if !outcome.notes.is_empty() {
        request.record(worker, outcome.notes, worker.callers.of_datagram(client));
    }
}

pub async fn serve_tcp(worker: Rc<Worker>, mut stream: TcpStream, from: SocketAddr) -> Result<()> {
    let asker = worker.callers.of_connection(from).context("not from the sandbox")?.process;
    loop {
        let query = timeout(IDLE_TIMEOUT, read_framed(&mut stream)).await??;
        let request = Request::parse(&query).context("not a query")?;
        let outcome = match request.begin(&worker) {
            Progress::Done(outcome) => outcome,
            Progress::Waiting(name) => {
                lookup::finish(&worker, name, request.query.query_type, || asker).await
            }
        };
        let reply = request.reply(outcome.answer, u16::MAX.into())?;
        request.record(&worker, outcome.notes, asker);
        timeout(IDLE_TIMEOUT, write_framed(&mut stream, &reply)).await??;
    }
}

/// The parts of a query that its answer depends on.
struct Request {
    id: u16,
    op_code: OpCode,
    recursion_desired: bool,
    has_edns: bool,
    datagram_limit: u16,
    query: Query,
}

impl Request {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let message = Message::from_vec(bytes)
            .ok()
            .filter(|message| message.metadata.message_type == MessageType::Query)?;
        Some(Self {
            id: message.metadata.id,
            op_code: message.metadata.op_code,
            recursion_desired: message.metadata.recursion_desired,
            has_edns: message.edns.is_some(),
            datagram_limit: message.max_payload(),
            query: message.queries.into_iter().next()?,
        })
    }

    fn begin(&self, worker: &Worker) -> Progress {
        match self.op_code {
            OpCode::Query => lookup::begin(worker, &self.query),
            _ => Progress::Done(Answer::empty(ResponseCode::NotImp).into()),
        }
    }

    fn reply(&self, answer: Answer, limit: usize) -> Result<Vec<u8>> {
        let mut reply = Message::response(self.id, self.op_code);
        reply.metadata.response_code = answer.code;
        reply.metadata.recursion_desired = self.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(self.query.clone());
        reply.add_answers(
            answer
                .data
                .into_iter()
                .map(|data| rr::Record::from_rdata(self.query.name.clone(), answer.ttl, data)),
        );
        if self.has_edns {
            reply.edns.insert(Edns::new()).set_max_payload(EDNS_BYTES);
        }
        let mut bytes = reply.to_vec()?;
        // Older musl never asks again over TCP, so a truncated reply keeps what fits.
        while bytes.len() > limit && !reply.answers.is_empty() {
            reply.metadata.truncation = true;
            reply
                .answers
                .truncate((reply.answers.len() * limit / bytes.len()).min(reply.answers.len() - 1));
            bytes = reply.to_vec()?;
        }
        Ok(bytes)
    }

    fn record(self, worker: &Worker, notes: Vec<Note>, asker: Process) {
        let is_news = notes.iter().any(|note| !matches!(note.decision, Decision::Allow(_)));
        backlog::add(worker, &asker, move |worker, age| {
            let asked = &self.query.name;
            let name = Name::from_labels(asked.iter())
                .map_or_else(|| asked.to_ascii(), |name| name.as_str().to_owned());
            for Note { decision, rule, address } in notes {
                let record = events::blank(worker, decision, Traffic::Dns, &asker, age);
                let name = Some(name.clone());
                worker.journal.borrow_mut().decision(Record { name, rule, address, ..record });
            }
        });
        if is_news {
            backlog::clear(worker);
        }
    }
}
