//! Drives the reader as `egress-ebpf/src/tls.rs` does, under the policy that hides the most: any
//! name passes, and so does a stream that is not TLS, but an unreadable hello does not.

use egress_common::hello::{Finding, HelloReader, NameBuffer};
use std::ops::Range;

/// One segment. It starts `shift` bytes from the first that the server lacks, so it is partly a
/// retransmission if that is negative, and follows a gap if it is positive.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub shift: i16,
    pub len: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shown {
    Name(String),
    NoName,
    NotTls,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Reading,
    Open,
    Refused,
}

pub struct Connection {
    pub stage: Stage,
    pub shown: Vec<Shown>,
    reader: HelloReader,
    name: NameBuffer,
    first_sequence: u32,
    written: Vec<u8>,
    delivered: usize,
    server_has_spoken: bool,
}

impl Connection {
    pub fn new(first_sequence: u32) -> Self {
        let mut reader = HelloReader::default();
        reader.start_at(first_sequence);
        Self {
            stage: Stage::Reading,
            shown: Vec::new(),
            reader,
            name: [0; _],
            first_sequence,
            written: Vec::new(),
            delivered: 0,
            server_has_spoken: false,
        }
    }

    /// What the server has got.
    pub fn delivered(&self) -> &[u8] {
        &self.written[..self.delivered]
    }

    /// Sends `bytes` in these segments, and what is left of them in one more.
    pub fn send(&mut self, bytes: &[u8], cuts: &[Cut]) {
        self.written.extend(bytes);
        let end = self.written.len();
        for cut in cuts {
            let start = self.delivered.saturating_add_signed(cut.shift.into()).min(end);
            self.transmit(start..end.min(start + usize::from(cut.len)));
        }
        self.transmit(self.delivered..end);
    }

    /// Takes one segment from the server.
    pub fn receive(&mut self, segment: &[u8]) {
        let is_first = !std::mem::replace(&mut self.server_has_spoken, true);
        if let Some(prefix) = segment.first_chunk().filter(|_| is_first) {
            self.reader.server_sent(prefix);
        }
    }

    fn transmit(&mut self, segment: Range<usize>) {
        if segment.is_empty() || !self.passes(segment.clone()) {
            return;
        }
        if segment.start <= self.delivered {
            self.delivered = self.delivered.max(segment.end);
        } else {
            assert_eq!(self.stage, Stage::Open, "a segment passed unread, beyond a gap");
        }
    }

    fn passes(&mut self, segment: Range<usize>) -> bool {
        if self.stage == Stage::Reading && self.reader.is_done() {
            self.stage = Stage::Open;
        }
        if self.stage != Stage::Reading {
            return self.stage == Stage::Open;
        }
        let sequence = self.first_sequence.wrapping_add(segment.start as u32);
        if segment.start == 0 {
            // With Fast Open, this is a SYN.
            self.reader.start_at(sequence);
        }
        let Ok(unread) = self.reader.enter_segment(sequence) else { return false };
        let bytes = &self.written[segment];
        let mut cursor = unread as usize;
        while let Some(&byte) = bytes.get(cursor)
            && let Some(read) =
                self.reader.step(byte, (bytes.len() - cursor) as u32, &mut self.name)
        {
            assert!((1..=bytes.len() - cursor).contains(&(read as usize)), "a step of {read}");
            cursor += read as usize;
        }
        match self.reader.finding() {
            Finding::Nothing => {}
            Finding::Name => {
                let name = &self.name[..self.reader.name_len().into()];
                self.shown.push(Shown::Name(str::from_utf8(name).expect("an ASCII name").into()));
            }
            Finding::NoName => self.shown.push(Shown::NoName),
            Finding::NotTls => {
                self.shown.push(Shown::NotTls);
                self.stage = Stage::Open;
            }
            Finding::Unreadable => self.stage = Stage::Refused,
        }
        self.stage != Stage::Refused
    }
}
