//! A quick DNS server with no end of names, each on an address of its own. It records nothing.

use std::net::{Ipv4Addr, SocketAddr};

use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record, RecordType};

use super::Service;
use crate::Lab;
use crate::plan::{LISTED, LISTED_V4, MOCK_DNS, UNLISTED_V4};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(93, 0, 0, 1);
const TTL: u32 = 3600;

pub fn name(zone: &str, number: u32) -> String {
    format!("n{number}.{zone}")
}

/// The reverse of [`name`].
pub fn number(name: &str) -> Option<u32> {
    name.strip_prefix('n')?.split_once('.')?.0.parse().ok()
}

/// What [`name`] resolves to, in any zone.
pub fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number)
}

/// Starts the server, and points the host's `resolv.conf` at it. Names with no number resolve to
/// [`UNLISTED_V4`], except for [`LISTED`].
pub fn start(lab: &Lab) {
    let server: Ipv4Addr = MOCK_DNS.parse().expect("an address");
    let server = SocketAddr::from((server.to_ipv6_mapped(), 53));
    lab.keep([lab.on_world(|| Service::udp(server, |_, query| respond(query)))]);
    lab.write("/etc/resolv.conf", format!("nameserver {MOCK_DNS}\n"));
}

fn respond(query: &[u8]) -> Option<Vec<u8>> {
    let mut query = Message::from_vec(query).ok()?;
    let asked = query.queries.pop()?;
    let mut response = Message::response(query.metadata.id, query.metadata.op_code);
    response.metadata.recursion_desired = true;
    response.metadata.recursion_available = true;
    if asked.query_type() == RecordType::A {
        let address = resolve(&asked.name().to_ascii())?;
        response.add_answer(Record::from_rdata(asked.name().clone(), TTL, RData::from(address)));
    }
    response.add_query(asked);
    response.to_vec().ok()
}

fn resolve(name: &str) -> Option<Ipv4Addr> {
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    match number(&name) {
        Some(number) => Some(address(number)),
        None => if name == LISTED { LISTED_V4 } else { UNLISTED_V4 }.parse().ok(),
    }
}
