//! DNS messages and records, for both ends of a lookup.

use std::io::{self, Read};
use std::net::IpAddr;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};

/// A query with no EDNS, so that its answer must fit in 512 bytes.
pub fn query(name: Name, kind: RecordType) -> Vec<u8> {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(name, kind));
    message.to_vec().expect("encode a query")
}

pub fn address_record(owner: &str, ttl: u32, address: &str) -> Record {
    let address: IpAddr = address.parse().expect("an address");
    Record::from_rdata(name(owner), ttl, RData::from(address))
}

pub fn alias_record(owner: &str, ttl: u32, target: &str) -> Record {
    Record::from_rdata(name(owner), ttl, RData::CNAME(CNAME(name(target))))
}

pub fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).expect("a name")
}

/// A message as it goes over TCP.
pub fn with_length(message: &[u8]) -> Vec<u8> {
    let length = u16::try_from(message.len()).expect("a message that fits");
    [&length.to_be_bytes(), message].concat()
}

/// Reads one message from a TCP connection.
pub fn read_from_stream(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}
