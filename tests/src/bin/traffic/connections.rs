//! Many bare TCP connections.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};

use anyhow::Result;
use egress_tests::PATIENCE;
use egress_tests::traffic::Tally;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub fn dial(to: SocketAddr, count: u32, mut keep: impl FnMut(TcpStream)) -> Tally {
    let mut tally = Tally::new();
    for _ in 0..count {
        let outcome = match TcpStream::connect_timeout(&to, PATIENCE).map(&mut keep) {
            Ok(()) => "ok".into(),
            Err(error) => format!("{:?}", Errno::try_from(error).unwrap_or(Errno::ETIMEDOUT)),
        };
        *tally.entry(outcome).or_default() += 1;
    }
    tally
}

pub fn hold(to: SocketAddr, count: u32, held: &mut Vec<TcpStream>) -> Result<Tally> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    Ok(dial(to, count, |stream| held.push(stream)))
}

pub fn count_open(held: &[TcpStream]) -> usize {
    let is_silent = |stream: &&TcpStream| {
        let peeked = stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0]));
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    held.iter().filter(is_silent).count()
}
