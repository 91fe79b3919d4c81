//! The lab's real DNS server, which knows the names in [`crate::plan`] and asks nobody else.

use crate::Lab;
use crate::plan::*;

const CONFIGURATION: &str = "/srv/dnsmasq.conf";
const LOG: &str = "/srv/dnsmasq.log";

pub fn start(lab: &Lab) {
    let configuration = format!(
        "no-resolv
        no-hosts
        pid-file=
        user=root
        bind-interfaces
        listen-address={DNSMASQ}
        log-queries
        log-facility={LOG}
        local=/#/
        local-ttl=60
        host-record={LISTED},{LISTED_V4},{LISTED_V6}
        host-record={NEIGHBOUR},{LISTED_V4},{LISTED_V6}
        host-record={UNLISTED},{UNLISTED_V4},{UNLISTED_V6}
        host-record=example.com,{LISTED_V4}
        host-record=example.org,{UNLISTED_V4}
        host-record={ONLY_V4},{OTHER_V4}
        host-record={REBINDING},127.0.0.1,::1
        host-record={INTRANET},{PRIVATE_V4}
        host-record=edge.cdn.example,{OTHER_V4}
        cname=customer.cdn.example,edge.cdn.example
        cname={ALIAS},customer.cdn.example
        address=/{WILD}/{OTHER_V4}\n"
    );
    lab.write(CONFIGURATION, configuration);
    // It goes into the background once it listens, and stays in the lab's cgroup.
    let dnsmasq = lab.in_world(["dnsmasq", "-C", CONFIGURATION]);
    dnsmasq.run().assert_success();
}

pub fn queries(lab: &Lab) -> Vec<String> {
    let query = |line: &str| {
        let (kind, rest) = line.split_once("query[")?.1.split_once("] ")?;
        Some(format!("{kind} {}", rest.rsplit_once(" from ")?.0))
    };
    lab.read(LOG).lines().filter_map(query).collect()
}
