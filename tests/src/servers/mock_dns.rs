//! A DNS server that gives whatever answers a test scripts, honest or not.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{Record, RecordType};

use super::{Journal, Service};
use crate::dns::{address_record, read_from_stream, with_length};
use crate::plan::MOCK_DNS;

#[derive(Clone, Debug)]
pub struct Question {
    /// In lower case, with no final dot.
    pub name: String,
    pub kind: RecordType,
    pub over_tcp: bool,
    pub has_edns: bool,
}

pub enum Reply {
    /// Sent as they are, whether or not they have to do with the question.
    Records(Vec<Record>),
    Error(ResponseCode),
    /// FORMERR, with the question left out.
    NotUnderstood,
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
            let query = read_from_stream(&mut stream)?;
            if let Some(response) = for_tcp(&query, true) {
                stream.write_all(&with_length(&response))?;
            }
        }
    });
    [udp, tcp]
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
        has_edns: query.edns.is_some(),
    };
    journal.record(|received| received.questions.push(question.clone()));
    let mut response = Message::response(query.metadata.id, query.metadata.op_code);
    response.metadata.recursion_desired = true;
    response.metadata.recursion_available = true;
    response.add_query(asked.clone());
    match script(&question) {
        Reply::Records(records) => response.answers = records,
        Reply::Error(code) => response.metadata.response_code = code,
        Reply::NotUnderstood => {
            response.metadata.response_code = ResponseCode::FormErr;
            response.queries.clear();
        }
        Reply::Silence => return None,
    }
    let bytes = response.to_vec().ok()?;
    if over_tcp || bytes.len() <= query.max_payload().into() {
        return Some(bytes);
    }
    response.truncate().to_vec().ok()
}
