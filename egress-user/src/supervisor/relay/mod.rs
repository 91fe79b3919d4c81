//! Checks the name in every plain HTTP request, and passes those that may go to the address
//! that the kernel approved for the connection, or failing that to another of the same name.
//!
//! hyper reads each request and writes it out again, so the server sees the framing that was
//! checked and nothing that could be read in two ways.

pub(crate) mod check;

use super::callers::{endpoint, socket_address};
use super::events::{self, Connect};
use super::worker::Worker;
use crate::hint;
use crate::host::sock_diag::Connection;
use crate::policy::Name;
use crate::record::Record;
use anyhow::{Context, Result};
use check::Shown;
use egress_common::maps::{Caller, Endpoint};
use egress_common::{Decision, Protocol, Reason};
use futures_util::future::{FutureExt, select_ok};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1 as server;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub const MAX_CONNECTIONS: usize = 2048;
/// For a request's head, and so also between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(500);
const MAX_OTHER_ADDRESSES: usize = 4;
const MAX_HEAD_BYTES: usize = 128 * 1024;
const TUNNEL_BUFFER_BYTES: usize = 32 * 1024;

type Body = Either<Incoming, Full<Bytes>>;

/// One connection from the sandbox.
struct Relay {
    worker: Rc<Worker>,
    caller: Caller,
    /// What the last request that passed was for. It stays good when its grant runs out.
    passed: RefCell<Option<Shown>>,
    server: Cell<Option<SendRequest<Incoming>>>,
    /// Ends with the relay, and takes the server's socket along.
    tasks: RefCell<JoinSet<()>>,
    server_closed: Rc<Notify>,
    upgrade: Cell<Option<(OnUpgrade, OnUpgrade)>>,
}

pub async fn serve(worker: Rc<Worker>, stream: TcpStream) -> Result<()> {
    let (near, far) = (stream.local_addr()?, stream.peer_addr()?);
    let caller = worker.callers.of_connection(far).context("not from the sandbox")?;
    let mut rejudge = worker.rejudge.subscribe();
    let relay = Relay {
        worker,
        caller,
        passed: RefCell::default(),
        server: Cell::default(),
        tasks: RefCell::default(),
        server_closed: Rc::default(),
        upgrade: Cell::default(),
    };
    let mut carrying = pin!(relay.carry(stream));
    loop {
        tokio::select! {
            biased;
            result = &mut carrying => return result,
            _ = rejudge.changed() => {}
        }
        let shown = relay.passed.borrow().clone();
        if let Some(shown) = shown
            && let decision @ Decision::Deny(_) = relay.decide(&shown, true)
        {
            relay.record(&shown, decision);
            // Aborting the program's own socket also drops what is already queued for it.
            let (local, remote) = (endpoint(far, Protocol::Tcp), endpoint(near, Protocol::Tcp));
            let Caller { socket_cookie: cookie, interface, .. } = caller;
            return Ok(relay.worker.sockets.abort(&Connection {
                local,
                remote,
                interface,
                cookie,
            })?);
        }
    }
}

impl Relay {
    async fn carry(&self, stream: TcpStream) -> Result<()> {
        if let Some(shown) = self.foreign_protocol(&stream).await? {
            self.admit(shown).ok().context("refused")?;
            return tunnel(stream, self.dial().await?).await;
        }
        let connection = server::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true)
            .serve_connection(
                TokioIo::new(stream),
                hyper::service::service_fn(|request| self.respond(request)),
            );
        let mut connection = pin!(connection.with_upgrades());
        let served = tokio::select! {
            biased;
            served = &mut connection => served,
            () = self.server_closed.notified() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if served.as_ref().is_err_and(hyper::Error::is_parse) {
            self.record(&Shown::Nothing, Decision::Deny(Reason::NameMismatch));
        }
        served?;
        let Some((client, server)) = self.upgrade.take() else { return Ok(()) };
        tunnel(TokioIo::new(client.await?), TokioIo::new(server.await?)).await
    }

    /// Where the address alone is allowed, what is not HTTP/1 goes through as it is.
    async fn foreign_protocol(&self, stream: &TcpStream) -> Result<Option<Shown>> {
        if !self.decide(&Shown::Nothing, false).passes() {
            return Ok(None);
        }
        let mut start = [0; 8];
        let len = timeout(IDLE_TIMEOUT, stream.peek(&mut start)).await??;
        Ok(check::foreign_protocol(&start[..len]))
    }

    async fn respond(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, hyper::Error> {
        let mut admitted =
            check::names(&request).into_iter().try_for_each(|shown| self.admit(shown));
        // Inside a tunnel, no further request could be checked.
        if admitted.is_ok() && request.method() == Method::CONNECT {
            admitted = self.admit(Shown::Unreadable);
        }
        if let Err(refusal) = admitted {
            return Ok(own_response(StatusCode::FORBIDDEN, &hint::describe(&refusal)));
        }
        let may_upgrade = check::keep_only_checkable_framing(&mut request);
        let is_connect = request.method() == Method::CONNECT;
        let client_upgrade = (may_upgrade || is_connect).then(|| hyper::upgrade::on(&mut request));

        let mut server = match self.server().await {
            Ok(server) => server,
            Err(error) => {
                let message =
                    format!("cannot reach {}: {error}", socket_address(self.caller.asked));
                return Ok(own_response(StatusCode::BAD_GATEWAY, &message));
            }
        };
        // If the server has closed an idle connection, the error closes the client's, as it would
        // have been closed with no relay between.
        server.ready().await?;
        let mut response = server.send_request(request).await?;
        self.server.set(Some(server));
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            || (is_connect && response.status().is_success())
        {
            self.upgrade
                .set(client_upgrade.map(|client| (client, hyper::upgrade::on(&mut response))));
        }
        Ok(response.map(Either::Left))
    }

    async fn server(&self) -> Result<SendRequest<Incoming>> {
        if let Some(server) = self.server.take() {
            return Ok(server);
        }
        let stream = TokioIo::new(self.dial().await?);
        let (server, connection) =
            client::Builder::new().preserve_header_case(true).handshake(stream).await?;
        let closed = self.server_closed.clone();
        self.tasks.borrow_mut().spawn_local(async move {
            let _ = connection.with_upgrades().await;
            closed.notify_one();
        });
        Ok(server)
    }

    /// The program's own `connect` has succeeded, so it will not try the name's other addresses.
    async fn dial(&self) -> Result<TcpStream> {
        let connect = |remote| TcpStream::connect(socket_address(remote));
        let mut asked = pin!(connect(self.caller.asked));
        let stream = match timeout(NEXT_ADDRESS_DELAY, &mut asked).await {
            Ok(Ok(stream)) => stream,
            first => {
                let others =
                    self.other_addresses().into_iter().map(|remote| connect(remote).boxed_local());
                let still_trying = first.is_err().then(|| asked.boxed_local());
                let tries: Vec<_> = others.chain(still_trying).collect();
                if tries.is_empty() { first?? } else { select_ok(tries).await?.0 }
            }
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Those that the same request would be allowed to as well.
    fn other_addresses(&self) -> Vec<Endpoint> {
        let Some(shown @ Shown::Name(name)) = &*self.passed.borrow() else { return Vec::new() };
        let asked = self.caller.asked;
        let known = self.worker.resolver.last_addresses(name).into_iter();
        let others = known
            .map(|address| Endpoint { address: address.into(), ..asked })
            .filter(|remote| *remote != asked);
        others
            .filter(|remote| self.decide_at(*remote, shown, false).passes())
            .take(MAX_OTHER_ADDRESSES)
            .collect()
    }

    fn admit(&self, shown: Shown) -> Result<(), Box<Record>> {
        let is_repeat = self.passed.borrow().as_ref() == Some(&shown);
        if is_repeat {
            return Ok(());
        }
        let decision = self.decide(&shown, false);
        let record = self.record(&shown, decision);
        if !decision.passes() {
            return Err(Box::new(record));
        }
        self.passed.replace(Some(shown));
        self.worker.gate.iter().for_each(|gate| gate.once.review(&self.worker));
        Ok(())
    }

    fn decide(&self, shown: &Shown, passed_before: bool) -> Decision {
        self.decide_at(self.caller.asked, shown, passed_before)
    }

    fn decide_at(&self, remote: Endpoint, shown: &Shown, passed_before: bool) -> Decision {
        let enforcer = self.worker.enforcer.borrow();
        let facts = enforcer.facts(remote);
        let resolved = |name: &Name| {
            let address = remote.address.judged();
            enforcer.grants.is_live(name, address)
                || (passed_before && enforcer.grants.has_lapsed(name, address))
        };
        match shown {
            Shown::Name(name) => {
                facts.decide_with_name(enforcer.name_access(name, remote, resolved(name)))
            }
            Shown::Nothing => facts.decide_with_name(egress_common::Access::empty()),
            Shown::Unreadable => facts.decide_unreadable(),
        }
    }

    fn record(&self, shown: &Shown, decision: Decision) -> Record {
        let shown = if let Shown::Name(name) = shown { Some(name) } else { None };
        let connect = Connect::new(self.caller.asked, decision, &self.caller.process);
        events::record(&self.worker, Connect { shown, nameless: shown.is_none(), ..connect })
    }
}

fn own_response(status: StatusCode, message: &str) -> Response<Body> {
    let mut response = Response::new(Either::Right(format!("egress: {message}\n").into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    copy_bidirectional_with_sizes(
        &mut client,
        &mut server,
        TUNNEL_BUFFER_BYTES,
        TUNNEL_BUFFER_BYTES,
    )
    .await?;
    Ok(())
}
