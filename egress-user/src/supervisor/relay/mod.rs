//! Checks the name in every plain HTTP request, and passes on those that may go, one at a time.

mod admission;
mod dial;
mod exchange;
pub(crate) mod fields;
mod incoming;
pub(crate) mod messages;
pub(crate) mod request;
pub(crate) mod response;
mod spares;
mod wire;

pub use spares::Spares;

use super::callers::endpoint;
use super::worker::Worker;
use crate::hint;
use crate::host::sock_diag::Connection;
use crate::record::Record;
use admission::Admission;
use anyhow::{Context, Result};
use egress_common::Protocol;
use egress_common::maps::Caller;
use exchange::Ending;
use incoming::Incoming;
use request::{Head, Request, Shown};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

pub const MAX_CONNECTIONS: usize = 2048;
/// For a request's head, and so also between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long what a client still sends is dropped, so that a reset does not overtake its answer.
const LINGER: Duration = Duration::from_secs(5);

/// One connection from the sandbox.
struct Relay<'a> {
    client: Incoming<'a>,
    admission: &'a Admission<'a>,
    server: Option<Server>,
}

struct Server {
    stream: TcpStream,
    /// It has carried only what leaves it fit for another client.
    is_shareable: bool,
}

/// What happens between two requests.
enum Next {
    Head(Head),
    ClientEnded,
    /// Or it has said something unasked, such as that it has timed out.
    ServerEnded,
}

pub async fn serve(worker: Rc<Worker>, client: TcpStream, from: SocketAddr) -> Result<()> {
    let caller = worker.callers.of_connection(from).context("not from the sandbox")?;
    let admission = Admission::new(&worker, caller);
    let relay = Relay { client: Incoming::new(&client), admission: &admission, server: None };

    let mut rejudge = worker.rejudge.subscribe();
    let revoked = async { while rejudge.changed().await.is_ok() && !admission.is_revoked() {} };
    tokio::select! {
        biased;
        // A plain close would make a response that broke off look whole.
        carried = relay.carry() => return Ok(carried.or_else(|_| client.set_zero_linger())?),
        // Keep-alive probes tell a client that has gone from one that has only ended its half.
        _ = client.ready(Interest::ERROR) => return Ok(()),
        () = revoked => {}
    }
    // Aborting the program's own socket also drops what is already queued for it.
    let [local, remote] = [from, client.local_addr()?].map(|end| endpoint(end, Protocol::Tcp));
    let Caller { socket_cookie: cookie, interface, .. } = caller;
    Ok(worker.sockets.abort(&Connection { local, remote, interface, cookie })?)
}

impl Relay<'_> {
    async fn carry(mut self) -> io::Result<()> {
        let Admission { worker, caller, fallback, .. } = self.admission;
        let last_word = loop {
            let Ok(next) = timeout(IDLE_TIMEOUT, self.next()).await else { return Ok(()) };
            let Head { names, request, len } = match next? {
                Next::Head(head) => head,
                Next::ServerEnded => break String::new(),
                Next::ClientEnded => {
                    let spare = self.server.filter(|server| server.is_shareable);
                    spare
                        .into_iter()
                        .for_each(|spare| worker.spares.put(caller.asked, spare.stream));
                    return Ok(());
                }
            };
            worker.vigil.note_request();
            match self.admission.admit(names) {
                // Another address stands in only for the names that it was chosen for.
                Ok(are_new) => drop(self.server.take_if(|_| are_new && fallback.get().is_some())),
                Err(refusal) => break forbidden(&refusal),
            }
            request.iter().for_each(|request| self.client.enter_body(len, request.body));
            match self.pass(request.as_ref()).await? {
                Ending::Answered { .. } => {}
                Ending::Unanswered { was_reset: true } => {
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                Ending::Unanswered { .. } | Ending::Closed => break String::new(),
                Ending::Unreadable => {
                    // The server has had its say, so this is only for the log.
                    let _ = self.admission.admit(vec![Shown::Unreadable]);
                    break String::new();
                }
            }
        };
        let client = self.client.stream;
        drop(self);
        wire::send(client, last_word.as_bytes()).await?;
        wire::end(client);
        let dropping =
            async { while let Ok(1..) = wire::receive(client, u64::MAX, |_| {}).await {} };
        let _ = timeout(LINGER, dropping).await;
        Ok(())
    }

    async fn next(&mut self) -> io::Result<Next> {
        let is_first = self.server.is_none();
        let parse =
            |input: &[u8]| if is_first { Head::parse_first(input) } else { Head::parse(input) };
        let server_is_done = async {
            match &self.server {
                Some(server) => wire::receive(&server.stream, 1, |_| {}).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = server_is_done => Ok(Next::ServerEnded),
            head = self.client.head(parse) => Ok(match head? {
                Some(head) => Next::Head(head.unwrap_or_else(|_| Head::opaque(Shown::Unreadable))),
                None => Next::ClientEnded,
            }),
        }
    }

    /// With no `request`, the address alone is allowed and all the rest goes through as it is.
    /// A server that cannot be reached is an error, since a client takes any response for success.
    async fn pass(&mut self, request: Option<&Request>) -> io::Result<Ending> {
        let Admission { worker, caller, fallback, .. } = self.admission;
        // One that is of no use is closed: a server with one thread would wait on it.
        let mut spare = self.server.is_none().then(|| worker.spares.take(caller.asked)).flatten();
        spare = spare.filter(|_| request.is_some_and(|request| request.is_plain));
        loop {
            let is_spare = spare.is_some();
            let mut server = match (self.server.take(), spare.take()) {
                (Some(server), _) => server,
                (None, Some(stream)) => {
                    fallback.set(None);
                    Server { stream, is_shareable: true }
                }
                (None, None) => {
                    let stream = dial::connect(self.admission).await?;
                    Server { stream, is_shareable: fallback.get().is_none() }
                }
            };
            let Some(request) = request else {
                exchange::tunnel(&mut self.client, &mut Incoming::new(&server.stream)).await?;
                return Ok(Ending::Closed);
            };
            let ending = exchange::carry(request, &mut self.client, &server.stream).await?;
            // The server may have been closing the spare just then.
            if !(is_spare && matches!(ending, Ending::Unanswered { .. })) {
                server.is_shareable &= ending == Ending::Answered { is_shareable: true };
                self.server = Some(server);
                return Ok(ending);
            }
        }
    }
}

fn forbidden(refusal: &Record) -> String {
    let body = format!("egress: {}\n", hint::describe(refusal));
    format!(
        "HTTP/1.1 403 Forbidden\r\ncontent-type: text/plain; charset=utf-8\r\n\
         content-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    )
}
