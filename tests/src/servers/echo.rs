//! Servers that send back what they get.

use super::service::every_address;
use super::{Datagram, Journal, Service};

pub fn serve_tcp(port: u16, journal: &Journal) -> Service {
    Service::recorded_tcp(port, journal, |stream, _, _| {
        std::io::copy(&mut &stream, &mut &stream).map(drop)
    })
}

pub fn serve_udp(port: u16, journal: &Journal) -> Service {
    let journal = journal.clone();
    Service::udp(every_address(port), move |to, payload| {
        let datagram = Datagram { to, payload: payload.to_vec() };
        journal.record(|received| received.datagrams.push(datagram));
        Some(payload.to_vec())
    })
}
