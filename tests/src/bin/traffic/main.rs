//! Makes traffic in bulk and times it. Each line of the input is a [`Request`] in JSON, and gets
//! one line back.

mod command;
mod connections;
mod lookups;
mod proxy;
mod web;

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use egress_tests::traffic::Request;
use serde_json::{Value, json};

fn main() -> Result<()> {
    let mut client = web::Client::new()?;
    let mut held = Vec::new();
    let mut perform = |request| -> Result<Value> {
        Ok(match request {
            Request::Fetch { resource, repeat_for } => json!(client.fetch(&resource, repeat_for)?),
            Request::DownloadUntilCut(resource) => json!(client.download_until_cut(&resource)?),
            Request::LookUp(names) => json!(lookups::time_each(&names)?),
            Request::Run { words, input } => json!(command::run(&words, input.as_deref())?),
            Request::Dial { to, count } => json!(connections::dial(to, count, drop)),
            Request::Hold { to, count } => json!(connections::hold(to, count, &mut held)?),
            Request::CountHeld => json!(connections::count_open(&held)),
            Request::Release => json!(held.clear()),
            Request::Spray { zone, numbers } => json!(lookups::spray(&zone, numbers)?),
            Request::Flood { zone, numbers, at_once } => {
                json!(lookups::flood(&zone, numbers, at_once)?)
            }
        })
    };
    println!("ready");
    for line in io::stdin().lines() {
        let answer = perform(serde_json::from_str(&line?)?).map_err(|error| format!("{error:#}"));
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed()))
}
