//! `egress why`. The resolver is the one part of the supervisor that a sandbox can talk to, so the
//! denials come as the answer to a query.

use crate::host::random::random;
use crate::supervisor::protocol::WHY_NAME;
use crate::text::Printable;
use anyhow::{Context, Result};
use egress_common::Port;
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query};
use hickory_proto::rr::{Name, RData, RecordType};
use std::io::{self, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);

pub fn run() -> Result<()> {
    let reply =
        ask_the_resolver(WHY_NAME, RecordType::TXT).ok().filter(|reply| !reply.answers.is_empty());
    let reply = reply.context("this is not inside a sandbox; from outside, use `egress log`")?;
    let mut out = io::stdout().lock();
    for record in &reply.answers {
        if let RData::TXT(line) = &record.data {
            writeln!(out, "{}", Printable(String::from_utf8_lossy(&line.txt_data.concat())))?;
        }
    }
    Ok(())
}

pub fn ask_the_resolver(name: &str, kind: RecordType) -> Result<Message> {
    let mut query = Message::new(random()?, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(Name::from_ascii(name)?, kind));
    query.edns.insert(Edns::new()).set_max_payload(u16::MAX);
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect((Ipv4Addr::LOCALHOST, Port::DNS_NUMBER))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send(&query.to_vec()?)?;
    let mut reply = vec![0; u16::MAX.into()];
    let len = socket.recv(&mut reply)?;
    Ok(Message::from_vec(&reply[..len])?)
}
