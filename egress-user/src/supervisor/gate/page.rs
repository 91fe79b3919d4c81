//! The local page behind a request's link: the evidence, and two buttons.

use super::Gate;
use crate::supervisor::protocol::{Choice, Question};
use crate::supervisor::worker::Worker;
use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::net::TcpStream;

pub const MAX_CONNECTIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_FORM_BYTES: usize = 256;
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub async fn serve(worker: Rc<Worker>, stream: TcpStream, _: SocketAddr) -> Result<()> {
    let service = hyper::service::service_fn(async |request| {
        let (status, content) = respond(&worker, request).await?;
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, "text/html; charset=utf-8")
            .header(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)
            .header(header::X_FRAME_OPTIONS, "DENY")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::REFERRER_POLICY, "same-origin")
            .header(header::CACHE_CONTROL, "no-store");
        anyhow::Ok(response.body(Full::new(Bytes::from(page(&content).into_string())))?)
    });
    let served =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    Ok(tokio::time::timeout(PATIENCE, served).await??)
}

async fn respond(worker: &Rc<Worker>, request: Request<Incoming>) -> Result<(StatusCode, Markup)> {
    let gate = worker.gate.as_ref().context("no gate")?;
    let Some(question) =
        gate.question_at(request.uri().path()).filter(|_| is_from_our_page(gate, &request))
    else {
        let content = html! { h1 { "This link is not valid" } p { "The request has been answered or has expired, or the link was changed." } };
        return Ok((StatusCode::NOT_FOUND, content));
    };
    if request.method() != Method::POST {
        return Ok((StatusCode::OK, evidence(&question)));
    }
    let form = Limited::new(request.into_body(), MAX_FORM_BYTES)
        .collect()
        .await
        .ok()
        .context("unreadable form")?
        .to_bytes();
    let has = |wanted: (&str, &str)| {
        url::form_urlencoded::parse(&form).any(|(key, value)| (&*key, &*value) == wanted)
    };
    let choice = match (has(("answer", "allow")), has(("answer", "refuse")), has(("term", "run"))) {
        (true, false, false) => Choice::Once,
        (true, false, true) => Choice::ForTheRun,
        (false, true, _) => Choice::Refuse,
        _ => return Ok((StatusCode::BAD_REQUEST, evidence(&question))),
    };
    gate.answer(worker, &question.code, choice, gate.owner)?;
    Ok((
        StatusCode::OK,
        html! { h1 { "The request is " (choice.outcome()) } p.name { (question.name) } p { "You can close this page." } },
    ))
}

/// Keeps out a web page that has come by the link, whether it posts here or points its own name
/// at this address.
fn is_from_our_page(gate: &Gate, request: &Request<Incoming>) -> bool {
    let text = |name: HeaderName| {
        request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
    };
    let is_ours = |host: &&str| {
        ["127.0.0.1", "localhost"].iter().any(|name| *host == format!("{name}:{}", gate.page_port))
    };
    text(header::HOST).filter(is_ours).is_some_and(|host| {
        text(header::ORIGIN).is_none_or(|origin| origin == format!("http://{host}"))
    })
}

fn evidence(question: &Question) -> Markup {
    html! {
        h1 { "Let this sandbox reach a new host?" }
        p.name { (question.name) }
        dl {
            @for (label, value) in question.facts() { dt { (label) } dd { (value) } }
            dt { "code" } dd { (question.code) }
        }
        p { "Whatever the sandbox can read, it could send there." }
        form method="post" {
            label { input type="radio" name="term" value="once" checked; "For one connection" }
            label { input type="radio" name="term" value="run"; "For the rest of this run" }
            div {
                button name="answer" value="refuse" { "Refuse" }
                button name="answer" value="allow" { "Allow" }
            }
        }
        .time style={ "animation-duration: " (question.seconds_left()) "s" } {}
        small { "With no answer when the bar runs out, the request is denied." }
    }
}

fn page(content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "egress" }
            style { (PreEscaped(include_str!("page.css"))) }
            main { header { "egress" } (content) }
        }
    }
}
