//! What a lookup comes to, with nothing in it but data for the name and type that were asked.

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{DNSClass, Name, RData, RecordType};
use std::net::IpAddr;

const MAX_ALIASES: usize = 16;
const MAX_TTL: u32 = 24 * 60 * 60;
/// A name that has just been created should not stay missing for long.
const MAX_NEGATIVE_TTL: u32 = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub code: ResponseCode,
    pub data: Vec<RData>,
    pub ttl: u32,
}

impl Answer {
    pub fn empty(code: ResponseCode) -> Self {
        Self { code, data: Vec::new(), ttl: 0 }
    }

    pub fn of_addresses(addresses: &[IpAddr], kind: RecordType) -> Self {
        let data =
            addresses.iter().copied().map(RData::from).filter(|data| data.record_type() == kind);
        Self { data: data.collect(), ..Self::empty(ResponseCode::NoError) }
    }

    /// Follows the aliases from `name`. A record off that chain is not an answer, whatever the
    /// server put beside it.
    pub fn from_reply(reply: &Message, name: &Name, kind: RecordType) -> Self {
        let records = || reply.answers.iter().filter(|record| record.dns_class == DNSClass::IN);
        let (mut owner, mut ttl) = (name, MAX_TTL);
        for _ in 0..if kind == RecordType::CNAME { 0 } else { MAX_ALIASES } {
            let alias = records().find_map(|record| match &record.data {
                RData::CNAME(target) if record.name == *owner => Some((&target.0, record.ttl)),
                _ => None,
            });
            let Some((target, alias_ttl)) = alias else { break };
            (owner, ttl) = (target, ttl.min(alias_ttl));
        }
        let found =
            records().filter(|record| record.name == *owner && record.record_type() == kind);
        let data: Vec<_> = found
            .inspect(|record| ttl = ttl.min(record.ttl))
            .map(|record| record.data.clone())
            .collect();
        let code = reply.metadata.response_code;
        if code == ResponseCode::NoError && !data.is_empty() {
            return Self { code, data, ttl };
        }
        let negative_ttl = reply.authorities.iter().find_map(|record| match &record.data {
            RData::SOA(zone) => Some(zone.minimum.min(record.ttl).min(MAX_NEGATIVE_TTL)),
            _ => None,
        });
        Self { ttl: negative_ttl.unwrap_or(0), ..Self::empty(code) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hickory_proto::op::OpCode;
    use hickory_proto::rr::{Record, rdata::CNAME};

    fn name(text: &str) -> Name {
        Name::from_ascii(text).unwrap()
    }

    fn reply(records: &[(&str, u32, &str)]) -> Message {
        let mut reply = Message::response(0, OpCode::Query);
        reply.add_answers(records.iter().map(|(owner, ttl, data)| {
            let data = data
                .parse::<IpAddr>()
                .map_or_else(|_| RData::CNAME(CNAME(name(data))), RData::from);
            Record::from_rdata(name(owner), *ttl, data)
        }));
        reply
    }

    #[test]
    fn only_the_end_of_the_chain_answers_and_the_shortest_ttl_holds() {
        let reply = reply(&[
            ("other.", 1, "9.9.9.9"),
            ("c.", 300, "1.1.1.1"),
            ("B.", 20, "c."),
            ("a.", 60, "b."),
            ("c.", 300, "::1"),
        ]);
        let expected = Answer {
            ttl: 20,
            ..Answer::of_addresses(&["1.1.1.1".parse().unwrap()], RecordType::A)
        };
        assert_eq!(Answer::from_reply(&reply, &name("a."), RecordType::A), expected);
    }

    #[test]
    fn a_loop_of_aliases_answers_nothing() {
        let reply = reply(&[("a.", 60, "b."), ("b.", 60, "a.")]);
        assert_eq!(
            Answer::from_reply(&reply, &name("a."), RecordType::A),
            Answer::empty(ResponseCode::NoError)
        );
    }
}
