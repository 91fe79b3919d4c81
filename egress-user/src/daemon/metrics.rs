//! Prometheus metrics, gathered from each sandbox's control socket when they are asked for.

use crate::supervisor::client;
use crate::sys::process;
use anyhow::Result;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use std::fmt::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);

/// In a process of its own, because the daemon must stay on one thread to start keepers.
pub fn spawn(listener: std::net::TcpListener) -> Result<()> {
    let serve = || -> Result<()> {
        process::close_all_but([listener.as_raw_fd()])?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        nix::sys::prctl::set_name(c"egress-metrics")?;
        listener.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(2)
            .build()?
            .block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener)?;
                loop {
                    match listener.accept().await {
                        Ok((stream, _)) => {
                            drop(tokio::spawn(tokio::time::timeout(PATIENCE, answer(stream))))
                        }
                        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                    }
                }
            })
    };
    process::spawn(CloneFlags::empty(), None, || {
        u8::from(serve().inspect_err(super::complain).is_err())
    })?;
    Ok(())
}

async fn answer(stream: tokio::net::TcpStream) -> hyper::Result<()> {
    let service = hyper::service::service_fn(async |request: hyper::Request<_>| {
        let (status, text) = match request.uri().path() {
            "/metrics" => (StatusCode::OK, gather().await?),
            _ => (StatusCode::NOT_FOUND, "see /metrics\n".to_owned()),
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, "text/plain; version=0.0.4");
        anyhow::Ok(response.body(Full::new(Bytes::from(text)))?)
    });
    hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await
}

/// Labels hold only ids and codes of our own: no name that a sandbox tried, and nothing to escape.
async fn gather() -> Result<String> {
    let ids = client::reachable();
    let count = ids.len();
    let answering: Vec<_> = tokio::task::spawn_blocking(move || client::statuses(&ids))
        .await?
        .into_iter()
        .flatten()
        .collect();

    let mut text = String::new();
    let mut family = |name: &str,
                      kind: &str,
                      help: &str,
                      mut samples: &mut dyn Iterator<Item = (String, u64)>| {
        writeln!(text, "# HELP egress_{name} {help}\n# TYPE egress_{name} {kind}")?;
        (&mut samples)
            .try_for_each(|(labels, value)| writeln!(text, "egress_{name}{labels} {value}"))
    };
    let single = |value: usize| std::iter::once((String::new(), value as u64));
    let labelled = |id: &str| format!("{{sandbox=\"{id}\"}}");
    family("sandboxes", "gauge", "Sandboxes under enforcement.", &mut single(count))?;
    family(
        "sandboxes_unanswering",
        "gauge",
        "Those whose supervisor did not answer.",
        &mut single(count - answering.len()),
    )?;
    let mut decisions = answering.iter().flat_map(|status| {
        status.decisions.iter().map(|(verdict, reason, count)| {
            let verdict = serde_json::json!(verdict);
            (format!("{{sandbox=\"{}\",verdict={verdict},reason=\"{reason}\"}}", status.id), *count)
        })
    });
    family("decisions_total", "counter", "Lookups and connections decided.", &mut decisions)?;
    let mut lost = answering.iter().map(|status| (labelled(&status.id), status.lost));
    family("lost_events_total", "counter", "Decisions enforced but not recorded.", &mut lost)?;
    let mut grants = answering.iter().map(|status| (labelled(&status.id), status.grants as u64));
    family("grants", "gauge", "Addresses that DNS has given for a name.", &mut grants)?;
    Ok(text)
}
