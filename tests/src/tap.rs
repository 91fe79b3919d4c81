//! A record of the frames that cross the lab's link, whatever their protocol.

use std::io::Read;
use std::net::UdpSocket;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Protocol, Socket, Type};

use crate::capture::position;
use crate::plan::{GATEWAY_MAC, GATEWAY_V4};
use crate::{Lab, PATIENCE};

const FENCE: &[u8] = b"end of the tap's reading";
const SOURCE_MAC: std::ops::Range<usize> = 6..12;
const ETHERTYPE: std::ops::Range<usize> = 12..14;
const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
const DISCARD_PORT: u16 = 9;

pub struct Tap {
    listener: Socket,
    fence_sender: UdpSocket,
}

impl Tap {
    pub(crate) fn start(lab: &Lab) -> Self {
        let every_protocol = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let listener = lab
            .on_world(|| Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol)))
            .expect("open a packet socket");
        setsockopt(&listener, sockopt::RcvBufForce, &(64 << 20)).expect("enlarge the tap");
        listener.set_read_timeout(Some(PATIENCE)).expect("bound it");
        let fence_sender = lab.on_host(|| UdpSocket::bind("0.0.0.0:0")).expect("bind");
        Self { listener, fence_sender }
    }

    /// The frames since the last call. A datagram sent behind them shows that none is on its way.
    pub fn take_frames(&mut self) -> Vec<Vec<u8>> {
        let sent = self.fence_sender.send_to(FENCE, (GATEWAY_V4, DISCARD_PORT));
        sent.expect("send the tap's fence");
        let gateway = hex::decode(GATEWAY_MAC.replace(':', "")).expect("a MAC address");
        let mut frames = Vec::new();
        let mut buffer = vec![0; 1 << 17];
        loop {
            let length = self.listener.read(&mut buffer).expect("read the tap");
            let frame = &buffer[..length];
            if frame[SOURCE_MAC] == gateway || is_unreachable_notice(frame) {
                continue;
            }
            if frame.ends_with(FENCE) {
                return frames;
            }
            frames.push(frame.to_vec());
        }
    }

    /// Whether a frame since the last call held these bytes.
    pub fn saw(&mut self, marker: impl AsRef<[u8]>) -> bool {
        let frames = self.take_frames();
        let holds_marker = |frame: &Vec<u8>| position(frame, marker.as_ref()).is_some();
        frames.iter().any(holds_marker)
    }
}

/// The host's kernel sends these for a reply that finds its socket closed. They quote the reply,
/// and so an echo of an earlier probe could pass for a new one.
fn is_unreachable_notice(frame: &[u8]) -> bool {
    let at = |offset: usize| frame.get(offset).copied();
    match frame[ETHERTYPE] {
        [0x08, 0x00] => (at(14), at(23), at(34)) == (Some(0x45), Some(ICMP), Some(3)),
        [0x86, 0xdd] => (at(20), at(54)) == (Some(ICMPV6), Some(1)),
        _ => false,
    }
}
