//! Tries what it is asked to, and prints one line for each try: `ok`, a result, or the name of the
//! error. The request is in the arguments; with none, each line of the input is one.

mod bpf;
mod connection;
mod internet;
mod process;
mod sockets;
mod sys;
mod unix;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use nix::errno::Errno;

#[derive(Parser)]
#[command(no_binary_name = true)]
enum Request {
    #[command(flatten)]
    Internet(internet::Request),
    #[command(flatten)]
    Connection(connection::Request),
    #[command(flatten)]
    Sockets(sockets::Request),
    #[command(flatten)]
    Unix(unix::Request),
    #[command(flatten)]
    Process(process::Request),
    #[command(flatten)]
    Bpf(bpf::Request),
}

/// `None` stands for a plain `ok`.
type Answer = io::Result<Option<String>>;

fn main() -> ExitCode {
    let mut grammar = Request::command();
    let mut connection = None;
    let mut serve = |words: Vec<&str>| {
        let request = grammar
            .try_get_matches_from_mut(words)
            .and_then(|matches| Request::from_arg_matches(&matches));
        report(match request.unwrap_or_else(|error| error.exit()) {
            Request::Internet(request) => request.perform(),
            Request::Connection(request) => request.perform(&mut connection),
            Request::Sockets(request) => request.perform(),
            Request::Unix(request) => request.perform(),
            Request::Process(request) => request.perform(),
            Request::Bpf(request) => request.perform(),
        })
    };
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if !arguments.is_empty() {
        return serve(arguments.iter().map(String::as_str).collect());
    }
    println!("ready");
    for line in io::stdin().lines().map_while(Result::ok) {
        serve(line.split_whitespace().collect());
    }
    ExitCode::SUCCESS
}

fn report(answer: Answer) -> ExitCode {
    match answer {
        Ok(result) => {
            println!("{}", result.as_deref().unwrap_or("ok"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            match error.raw_os_error() {
                Some(code) => println!("{:?}", Errno::from_raw(code)),
                None => println!("{error}"),
            }
            ExitCode::FAILURE
        }
    }
}
