//! Carries one request to the server, and at the same time its response back.

use super::fields::Body;
use super::incoming::Incoming;
use super::request::Request;
use super::response::Response;
use super::wire;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::pin::pin;
use tokio::net::TcpStream;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// Another request may follow, and if `is_shareable` also another client's.
    Answered {
        is_shareable: bool,
    },
    /// The server ended the connection, or `was_reset` it, and said nothing.
    Unanswered {
        was_reset: bool,
    },
    /// The request's body was malformed, and has been broken off.
    Unreadable,
    Closed,
}

enum Answer {
    Whole {
        stays_open: bool,
    },
    /// It ran until the server ended its half of the connection.
    Last,
    WebSocket,
    Nothing {
        was_reset: bool,
    },
}

/// The client's messages must have entered the request's body.
pub async fn carry(
    request: &Request,
    client: &mut Incoming<'_>,
    server: &TcpStream,
) -> io::Result<Ending> {
    let (to_client, mut from_server) = (client.stream, Incoming::new(server));
    let mut is_cut_short = false;
    let (sent, answer) = {
        let mut answering = pin!(answer(request, &mut from_server, to_client));
        let (sent, answer) = {
            let mut sending = pin!(client.pass_message(request.bytes.clone(), server));
            tokio::select! {
                biased;
                sent = &mut sending => (sent, None),
                // A server may answer first and read on afterwards.
                answer = &mut answering => match answer? {
                    answer @ Answer::Nothing { .. } => (Ok(()), Some(answer)),
                    answer => (sending.await, Some(answer)),
                },
            }
        };
        let sent = sent.map_err(|error| error.kind());
        // The server must learn of a client that gives up, as it would with nothing between them.
        let passing_on_the_end = async {
            if sent.is_err() || (client.unread().is_empty() && !client.read_more().await?) {
                is_cut_short = true;
                wire::end(server);
            }
            pending().await
        };
        let answer = match answer {
            Some(answer) => answer,
            None => tokio::select! {
                biased;
                failed = passing_on_the_end => return failed,
                answer = answering => answer?,
            },
        };
        (sent, answer)
    };
    Ok(match (sent, answer) {
        (Err(ErrorKind::InvalidData), _) => Ending::Unreadable,
        (sent, Answer::Nothing { was_reset }) => {
            Ending::Unanswered { was_reset: was_reset || sent == Err(ErrorKind::ConnectionReset) }
        }
        // A socket tells of a reset once, and this one told the sending side.
        (Err(reset @ ErrorKind::ConnectionReset), Answer::Last) => return Err(reset.into()),
        (Ok(()), Answer::WebSocket) => {
            tunnel(client, &mut from_server).await.map(|()| Ending::Closed)?
        }
        (Ok(()), Answer::Whole { stays_open })
            if !is_cut_short && from_server.unread().is_empty() =>
        {
            Ending::Answered { is_shareable: stays_open && request.is_plain }
        }
        _ => Ending::Closed,
    })
}

async fn answer(
    request: &Request,
    server: &mut Incoming<'_>,
    client: &TcpStream,
) -> io::Result<Answer> {
    match server.read_more().await {
        Ok(true) => {}
        ended => return Ok(Answer::Nothing { was_reset: ended.is_err() }),
    }
    loop {
        let head = server.head(|input| Response::parse(input, request)).await?;
        let (head_len, body, stays_open) = match head {
            Some(Ok(Response::Interim { head_len })) => (head_len, Body::Unstated, None),
            Some(Ok(Response::Final { head_len, body, stays_open })) => {
                (head_len, body, Some(stays_open))
            }
            Some(Ok(Response::WebSocket)) => return Ok(Answer::WebSocket),
            Some(Ok(Response::Endless) | Err(_)) | None => {
                return server.pass_rest(client).await.map(|()| Answer::Last);
            }
        };
        let head = server.unread()[..head_len].to_vec();
        server.enter_body(head_len, body);
        match (server.pass_message(head, client).await, stays_open) {
            // The client can see for itself that the body is short.
            (Err(error), _) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Answer::Last),
            (passed, Some(stays_open)) => return passed.map(|()| Answer::Whole { stays_open }),
            (passed, None) => passed?,
        }
    }
}

/// Carries all that is left in both directions, unread.
pub async fn tunnel(client: &mut Incoming<'_>, server: &mut Incoming<'_>) -> io::Result<()> {
    let one_way = async |from: &mut Incoming<'_>, to: &TcpStream| {
        from.pass_rest(to).await.map(|()| wire::end(to))
    };
    let (to_client, to_server) = (client.stream, server.stream);
    tokio::try_join!(one_way(client, to_server), one_way(server, to_client)).map(drop)
}
