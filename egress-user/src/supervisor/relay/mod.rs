//! Checks the name in every plain HTTP request, and passes on those that may go.
//!
//! Responses go back as they are. Where the relay must know that they have ended and cannot tell,
//! it ends the connection to the server, and waits for the server to do the same.

mod admission;
mod asker;
mod copy;
mod dial;
pub(crate) mod head;
pub(crate) mod requests;
mod responses;
mod spares;

pub use spares::Spares;

use super::callers::{endpoint, socket_address};
use super::worker::Worker;
use crate::hint;
use crate::host::sock_diag::Connection;
use admission::Admission;
use anyhow::{Context, Result};
use asker::{Asker, Step};
use egress_common::Protocol;
use egress_common::maps::{Caller, Endpoint};
use head::Request;
use requests::Requests;
use responses::Responses;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::time::timeout;

pub const MAX_CONNECTIONS: usize = 2048;
/// For the first request, and for a server to end a connection.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long what a client still sends is dropped, so that a reset does not overtake its answer.
const LINGER: Duration = Duration::from_secs(5);
const SWITCHING_PROTOCOLS: [u8; 12] = *b"HTTP/1.1 101";

/// One connection from the sandbox.
struct Relay<'a> {
    asker: Asker<'a>,
    to_client: WriteHalf<'a>,
    asked: Endpoint,
    spares: &'a Spares,
}

pub async fn serve(worker: Rc<Worker>, mut client: TcpStream, from: SocketAddr) -> Result<()> {
    let caller = worker.callers.of_connection(from).context("not from the sandbox")?;
    let admission = Admission::new(&worker, &caller);
    let (stream, to_client) = client.split();
    let asker = Asker { stream, requests: Requests::default(), admission: &admission };
    let relay = Relay { asker, to_client, asked: caller.asked, spares: &worker.spares };

    let mut rejudge = worker.rejudge.subscribe();
    let revoked = async { while rejudge.changed().await.is_ok() && !admission.is_revoked() {} };
    tokio::select! {
        biased;
        // A plain close would make a response that broke off look whole.
        carried = relay.carry() => return Ok(carried.or_else(|_| client.set_zero_linger())?),
        () = revoked => {}
    }
    // Aborting the program's own socket also drops what is already queued for it.
    let [local, remote] = [from, client.local_addr()?].map(|end| endpoint(end, Protocol::Tcp));
    let Caller { socket_cookie: cookie, interface, .. } = caller;
    Ok(worker.sockets.abort(&Connection { local, remote, interface, cookie })?)
}

impl Relay<'_> {
    async fn carry(mut self) -> io::Result<()> {
        let mut step = timeout(PATIENCE, self.asker.first()).await??;
        let last_word = loop {
            let request = match step {
                Step::Request(request) => Some(request),
                Step::Tunnel => None,
                Step::Refused(why) => break own_response("403 Forbidden", &hint::describe(&why)),
                Step::Ended => return Ok(()),
            };
            let mut server = match self.ask(request.as_ref()).await {
                Ok(server) => server,
                Err(error) => {
                    let message = format!("cannot reach {}: {error}", socket_address(self.asked));
                    break own_response("502 Bad Gateway", &message);
                }
            };
            let next = match request {
                Some(request) if !self.is_upgraded(&request, &mut server).await? => {
                    self.converse(&request, server).await?
                }
                _ => return self.tunnel(server).await,
            };
            let Some(next) = next else { break String::new() };
            step = next;
        };
        self.to_client.write_all(last_word.as_bytes()).await?;
        self.to_client.shutdown().await?;
        let _ =
            timeout(LINGER, tokio::io::copy(&mut self.asker.stream, &mut tokio::io::sink())).await;
        Ok(())
    }

    /// Gives a connection to the server on which the head of `request` has been sent.
    async fn ask(&self, request: Option<&Request>) -> io::Result<TcpStream> {
        let head = request.map_or(&[][..], |request| &request.bytes);
        // The server may be closing a spare just now, and a plain request can be sent again.
        if let Some(mut spare) = self.spares.take(self.asked)
            && request.is_some_and(|request| request.is_plain)
            && spare.write_all(head).await.is_ok()
            && will_answer(&spare).await
        {
            return Ok(spare);
        }
        let mut server =
            dial::connect(self.asked, || self.asker.admission.other_addresses()).await?;
        server.write_all(head).await?;
        Ok(server)
    }

    async fn is_upgraded(&mut self, request: &Request, server: &mut TcpStream) -> io::Result<bool> {
        let mut status = [0; SWITCHING_PROTOCOLS.len()];
        if request.wants_websocket {
            server.read_exact(&mut status).await?;
            self.to_client.write_all(&status).await?;
        }
        Ok(status == SWITCHING_PROTOCOLS)
    }

    async fn tunnel(mut self, mut server: TcpStream) -> io::Result<()> {
        let (mut from_server, mut to_server) = server.split();
        to_server.write_all(self.asker.requests.unread()).await?;
        let outward = copy::and_end(&mut self.asker.stream, &mut to_server);
        tokio::try_join!(outward, copy::and_end(&mut from_server, &mut self.to_client)).map(drop)
    }

    /// Uses `server` for `first` and what follows. Gives the step that it will not do for, once
    /// every earlier request has been answered, or `None` if the server has ended before that.
    async fn converse(
        &mut self,
        first: &Request,
        mut server: TcpStream,
    ) -> io::Result<Option<Step>> {
        let responses = Responses::default();
        responses.expect(first);
        let step = {
            let (mut from_server, mut to_server) = server.split();
            let see = |bytes: &[u8]| responses.see(bytes);
            let mut answering =
                pin!(copy::until_the_end(&mut from_server, &mut self.to_client, see));
            let step = tokio::select! {
                biased;
                ended = &mut answering => return ended.map(|()| None),
                step = self.asker.forward(&mut to_server, &responses) => step?,
            };
            if !responses.are_complete() {
                // A server that has gone shows in its answers.
                let _ = to_server.shutdown().await;
                match step {
                    Step::Ended => tokio::select! {
                        biased;
                        ended = answering => ended?,
                        // Keep-alive probes tell a client that has gone from one that waits.
                        _ = self.asker.stream.ready(Interest::ERROR) => {}
                    },
                    _ => timeout(PATIENCE, answering).await??,
                }
                return Ok(Some(step));
            }
            step
        };
        self.spares.put(self.asked, server);
        Ok(Some(step))
    }
}

async fn will_answer(server: &TcpStream) -> bool {
    server.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed())
        || server.peek(&mut [0]).await.is_ok_and(|len| len > 0)
}

fn own_response(status: &str, message: &str) -> String {
    let body = format!("egress: {message}\n");
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n{body}",
        body.len()
    )
}
