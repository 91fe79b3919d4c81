//! `--ask`: a person, and nobody else, can open one more name.

mod answers;
mod links;
mod once;
mod terminal;

use egress_tests::plan::*;
use egress_tests::{Job, Lab, Outcome, Running, wait_until};
use serde::Deserialize;

use crate::support::live::egress;

/// So long that no request expires under a slow test.
const ASK: [&str; 3] = ["--ask", "--ask-timeout", "600"];
pub const GREETING: &str = "hello from unlisted.example";

#[derive(Debug, Deserialize)]
pub struct Request {
    pub code: String,
    pub name: String,
    pub link: String,
}

pub fn asking(lab: &Lab, flags: &[&str], command: &[&str]) -> Job {
    lab.guarded(ASK.iter().chain(flags), command)
}

pub fn pending(lab: &Lab) -> Vec<Request> {
    let listed = egress(lab, &["pending", "--json"]);
    let lines = listed.assert_success().stdout.lines();
    lines.map(|line| serde_json::from_str(line).expect("a request")).collect()
}

#[track_caller]
pub fn request_for(lab: &Lab, name: &str) -> Request {
    let mut found = None;
    wait_until(&format!("{name} is asked about"), || {
        found = pending(lab).into_iter().find(|request| request.name == name);
        found.is_some()
    });
    found.expect("a request")
}

/// A curl that waits for an answer about [`UNLISTED`].
#[track_caller]
pub fn waiting_curl(lab: &Lab) -> (Running, Request) {
    let curl = asking(lab, &[], &["curl", "-sS", &format!("https://{UNLISTED}/")]).spawn();
    (curl, request_for(lab, UNLISTED))
}

/// The request still waits, and its name has not even been looked up.
#[track_caller]
pub fn assert_unanswered(lab: &Lab, request: &Request) {
    assert!(pending(lab).iter().any(|held| held.code == request.code), "{request:?} has gone");
    assert!(!lab.dns_queries().iter().any(|query| query.ends_with(&request.name)));
    lab.take_received().assert_nothing();
}

/// Gives its process a name that would clear the screen or be markup, and looks up [`UNLISTED`].
pub const HOSTILE_NAME: [&str; 3] =
    ["bash", "-c", r"printf '\033[2J\r<b>x</b>' > /proc/$$/comm; : < /dev/tcp/unlisted.example/80"];
pub const HOSTILE_NAME_AS_TEXT: &str = r"\u{1b}[2J\r<b>x</b>";
