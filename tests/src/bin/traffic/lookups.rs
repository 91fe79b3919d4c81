//! Lookups over UDP, at the server that `resolv.conf` names.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use egress_tests::dns;
use egress_tests::servers::numbered_dns;
use egress_tests::traffic::Tally;
use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use socket2::{Domain, Socket, Type};

/// Longer than any resolver waits for its upstream.
const SILENCE: Duration = Duration::from_secs(20);
const ANSWER_BYTES: usize = 512;

/// Each lookup opens and closes a socket, as the C library does. Coding the messages is not timed.
pub fn time_each(names: &[String]) -> Result<Vec<Duration>> {
    let server = server()?;
    let time = |name: &String| {
        let (query, mut answer) = (query(name), [0; ANSWER_BYTES]);
        let (length, took) = crate::timed(|| {
            let socket = connect(server)?;
            socket.send(&query)?;
            Ok(socket.recv(&mut answer)?)
        })?;
        let answer = Message::from_vec(&answer[..length])?;
        ensure!(!answer.answers.is_empty(), "{name}: {:?}", answer.metadata.response_code);
        Ok(took)
    };
    names.iter().map(time).collect()
}

/// Gives up at the first long silence, and counts what is left as `unanswered`.
pub fn flood(zone: &str, mut numbers: Range<u32>, at_once: u32) -> Result<Tally> {
    let socket = connect(server()?)?;
    let (mut tally, mut waiting) = (Tally::new(), 0);
    loop {
        for number in numbers.by_ref().take((at_once - waiting) as usize) {
            socket.send(&query(&numbered_dns::name(zone, number)))?;
            waiting += 1;
        }
        if waiting == 0 {
            return Ok(tally);
        }
        let mut answer = [0; ANSWER_BYTES];
        let Ok(length) = socket.recv(&mut answer) else {
            tally.insert("unanswered".into(), waiting + numbers.len() as u32);
            return Ok(tally);
        };
        let code = Message::from_vec(&answer[..length])?.metadata.response_code;
        *tally.entry(format!("{code:?}")).or_default() += 1;
        waiting -= 1;
    }
}

pub fn spray(zone: &str, numbers: Range<u32>) -> Result<()> {
    let socket = connect(server()?)?;
    for number in numbers {
        socket.send(&query(&numbered_dns::name(zone, number)))?;
    }
    Ok(())
}

fn query(name: &str) -> Vec<u8> {
    dns::query(dns::name(name), RecordType::A)
}

fn server() -> Result<SocketAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf")?;
    let server = settings.lines().find_map(|line| line.strip_prefix("nameserver "));
    Ok((server.context("no name server")?.parse::<IpAddr>()?, 53).into())
}

fn connect(server: SocketAddr) -> Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(server), Type::DGRAM, None)?;
    socket.set_read_timeout(Some(SILENCE))?;
    socket.connect(&server.into())?;
    Ok(socket.into())
}
