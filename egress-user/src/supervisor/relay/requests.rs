//! Follows the requests of one connection from head to head, however they are cut. It does no I/O.

use super::head::{self, Body, Head, Shown};
use httparse::Status;

/// The longest head, line between chunks, or trailer.
const MAX_PART_BYTES: usize = 128 * 1024;
const HEAD_READ_BYTES: usize = 4 * 1024;
const BODY_READ_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Head,
    /// This many bytes are left of a body, or of one of its chunks.
    Data {
        left: u64,
        is_chunk: bool,
    },
    ChunkEnd,
    ChunkSize,
    Trailer,
}

pub struct Requests {
    input: Vec<u8>,
    /// Where in `input` the current part starts.
    start: usize,
    /// How much of the current part was there when it was last found unfinished.
    tried: usize,
    part: Part,
    is_first: bool,
}

impl Default for Requests {
    fn default() -> Self {
        Self { input: Vec::new(), start: 0, tried: 0, part: Part::Head, is_first: true }
    }
}

impl Requests {
    /// Where to add what the client sends next.
    pub fn input(&mut self) -> &mut Vec<u8> {
        self.input.drain(..std::mem::take(&mut self.start));
        let room = if self.part == Part::Head { HEAD_READ_BYTES } else { BODY_READ_BYTES };
        if self.input.is_empty() {
            self.input.shrink_to(room);
        }
        self.input.reserve(room);
        &mut self.input
    }

    /// After a head with no request, this starts with that head.
    pub fn unread(&self) -> &[u8] {
        &self.input[self.start..]
    }

    /// Adds to `body` what has come of the last request's body, and gives the next head if that
    /// has come too. After a head with no request, there is nothing more to read.
    pub fn next(&mut self, body: &mut Vec<u8>) -> Option<Head> {
        loop {
            let unread = &self.input[self.start..];
            let (len, next) = match (self.part, unread) {
                (_, []) => return None,
                (Part::Data { left, is_chunk }, _) => {
                    let len = left.min(unread.len() as u64);
                    body.extend(&unread[..len as usize]);
                    (len as usize, Part::data(left - len, is_chunk))
                }
                (Part::Head, [b'\r' | b'\n', ..]) => (1, Part::Head),
                (Part::Head, _) if self.is_first && is_foreign(unread) => {
                    return Some(Head::opaque(Shown::Nothing));
                }
                // Parsing again for each byte that trickles in would take quadratic time.
                _ if self.tried > 0 && !unread[self.tried..].contains(&b'\n') => {
                    return self.unfinished();
                }
                (part, _) => match read(part, &unread[..unread.len().min(MAX_PART_BYTES)], body) {
                    Some(Status::Complete((len, Read::Part(next)))) => (len, next),
                    Some(Status::Complete((len, Read::Head(head)))) => {
                        if let Some(request) = &head.request {
                            self.advance(len, Part::first_of(request.body));
                        }
                        return Some(head);
                    }
                    Some(Status::Partial) => return self.unfinished(),
                    None => return Some(Head::opaque(Shown::Unreadable)),
                },
            };
            self.advance(len, next);
        }
    }

    fn advance(&mut self, len: usize, next: Part) {
        (self.start, self.tried, self.part, self.is_first) = (self.start + len, 0, next, false);
    }

    fn unfinished(&mut self) -> Option<Head> {
        self.tried = self.unread().len();
        (self.tried >= MAX_PART_BYTES).then(|| Head::opaque(Shown::Unreadable))
    }
}

impl Part {
    fn first_of(body: Body) -> Self {
        match body {
            Body::Unstated => Self::Head,
            Body::Length(length) => Self::data(length, false),
            Body::Chunked => Self::ChunkSize,
        }
    }

    fn data(left: u64, is_chunk: bool) -> Self {
        match (left, is_chunk) {
            (0, true) => Self::ChunkEnd,
            (0, false) => Self::Head,
            _ => Self::Data { left, is_chunk },
        }
    }
}

enum Read {
    Head(Head),
    /// The part that comes next.
    Part(Part),
}

/// Reads a part that is made of lines, and gives its length. `None` if it is malformed.
fn read(part: Part, input: &[u8], body: &mut Vec<u8>) -> Option<Status<(usize, Read)>> {
    let Some(end) = input.iter().position(|byte| *byte == b'\n') else {
        return (part != Part::Head || Head::parse(input).is_ok()).then_some(Status::Partial);
    };
    let line = &input[..=end];
    Some(Status::Complete(match part {
        Part::Head => match Head::parse(input).ok()? {
            Status::Complete((len, head)) => (len, Read::Head(head)),
            Status::Partial => return Some(Status::Partial),
        },
        Part::Trailer => match head::copy_trailer(input, body).ok()? {
            Status::Complete(len) => (len, Read::Part(Part::Head)),
            Status::Partial => return Some(Status::Partial),
        },
        Part::ChunkEnd if line == b"\r\n" => {
            body.extend(line);
            (line.len(), Read::Part(Part::ChunkSize))
        }
        Part::ChunkSize if line[0].is_ascii_hexdigit() => {
            let Ok(Status::Complete((len, size))) = httparse::parse_chunk_size(line) else {
                return None;
            };
            // Without its extensions, in which servers differ on where the line ends.
            body.extend(format!("{size:x}\r\n").as_bytes());
            (len, Read::Part(if size == 0 { Part::Trailer } else { Part::data(size, true) }))
        }
        _ => return None,
    }))
}

/// Whether a stream that starts so is plainly neither HTTP/1 nor HTTP/2.
fn is_foreign(start: &[u8]) -> bool {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    start.starts_with(b"SSH-") || !start.first().is_none_or(is_text)
}

#[cfg(test)]
mod tests;
