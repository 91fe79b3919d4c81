//! A DNS server that gives whatever answers a test scripts, honest or not.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};

use super::{Journal, Service};
use crate::plan::MOCK_DNS;

#[derive(Clone, Debug)]
pub struct Question {
    /// In lower case, with no final dot.
    pub name: String,
    pub kind: RecordType,
    pub over_tcp: bool,
}

pub enum Reply {
    /// Sent as they are, whether or not they have to do with the question.
    Records(Vec<Record>),
    Error(ResponseCode),
    Silence,
}

impl Question {
    /// Answers with those of `addresses` that are of the family asked for.
    pub fn answer(&self, ttl: u32, addresses: impl IntoIterator<Item: AsRef<str>>) -> Reply {
        let records = addresses
            .into_iter()
            .map(|address| address_record(&self.name, ttl, address.as_ref()))
            .filter(|record| record.record_type() == self.kind);
        Reply::Records(records.collect())
    }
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

pub(crate) fn serve(
    script: impl Fn(&Question) -> Reply + Send + Sync + 'static,
    journal: &Journal,
) -> [Service; 2] {
    let address: Ipv4Addr = MOCK_DNS.parse().expect("an address");
    let address = SocketAddr::from((address.to_ipv6_mapped(), 53));
    let journal = journal.clone();
    let for_udp =
        Arc::new(move |query: &[u8], over_tcp| respond(query, over_tcp, &script, &journal));
    let for_tcp = Arc::clone(&for_udp);
    let udp = Service::udp(address, move |_, query| for_udp(query, false));
    let tcp = Service::tcp(address, move |mut stream| {
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut query)?;
            if let Some(response) = for_tcp(&query, true) {
                stream.write_all(&with_length(&response))?;
            }
        }
    });
    [udp, tcp]
}

/// A message as it goes over TCP.
pub fn with_length(message: &[u8]) -> Vec<u8> {
    let length = u16::try_from(message.len()).expect("a message that fits");
    [&length.to_be_bytes(), message].concat()
}

fn respond(
    query: &[u8],
    over_tcp: bool,
    script: &impl Fn(&Question) -> Reply,
    journal: &Journal,
) -> Option<Vec<u8>> {
    let query = Message::from_vec(query).ok()?;
    let asked = query.queries.first()?;
    let name = asked.name().to_lowercase().to_ascii();
    let question = Question {
        name: name.trim_end_matches('.').to_owned(),
        kind: asked.query_type(),
        over_tcp,
    };
    journal.record(|received| received.questions.push(question.clone()));
    let mut response = Message::response(query.metadata.id, query.metadata.op_code);
    response.metadata.recursion_desired = true;
    response.metadata.recursion_available = true;
    response.add_query(asked.clone());
    match script(&question) {
        Reply::Records(records) => response.answers = records,
        Reply::Error(code) => response.metadata.response_code = code,
        Reply::Silence => return None,
    }
    let bytes = response.to_vec().ok()?;
    if over_tcp || bytes.len() <= query.max_payload().into() {
        return Some(bytes);
    }
    response.truncate().to_vec().ok()
}
