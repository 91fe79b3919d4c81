//! Follows the messages of one direction from head to head, however they are cut. It does no I/O.

use super::fields::{self, Body};
use httparse::Status;

/// The longest head, line between chunks, or trailer.
const MAX_PART_BYTES: usize = 128 * 1024;
const IDLE_BYTES: usize = 4 * 1024;

#[derive(Debug, PartialEq)]
pub struct Malformed;

/// `None` until more has come.
pub type Progress<T> = Result<Option<T>, Malformed>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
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

#[derive(Default)]
pub struct Messages {
    input: Vec<u8>,
    /// Where in `input` the current part starts.
    start: usize,
    /// How much of the current part was there when it was last found unfinished.
    tried: usize,
    part: Part,
}

impl Messages {
    pub fn add(&mut self, bytes: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.start));
        if self.input.is_empty() {
            self.input.shrink_to(IDLE_BYTES);
        }
        self.input.extend(bytes);
    }

    pub fn unread(&self) -> &[u8] {
        &self.input[self.start..]
    }

    /// What `parse` makes of the next head, which stays unread until [`Self::enter_body`].
    pub fn head<T>(&mut self, parse: impl FnOnce(&[u8]) -> httparse::Result<T>) -> Progress<T> {
        self.start += self.unread().iter().take_while(|byte| b"\r\n".contains(byte)).count();
        self.lines(parse)
    }

    pub fn enter_body(&mut self, head_len: usize, body: Body) {
        self.advance(
            head_len,
            match body {
                Body::Unstated => Part::Head,
                Body::Length(length) => Part::data(length, false),
                Body::Chunked => Part::ChunkSize,
            },
        );
    }

    /// Adds to `out` what has come of the body, with its chunks written afresh.
    pub fn body(&mut self, out: &mut Vec<u8>) -> Progress<()> {
        loop {
            let step = match self.part {
                Part::Head => return Ok(Some(())),
                Part::Data { .. } if self.unread().is_empty() => None,
                Part::Data { left, .. } => {
                    let len = left.min(self.unread().len() as u64) as usize;
                    out.extend(&self.unread()[..len]);
                    self.start += len;
                    self.skip_data(len);
                    continue;
                }
                Part::ChunkEnd => self.lines(|input| chunk_end(input, out))?,
                Part::ChunkSize => self.lines(|input| chunk_size(input, out))?,
                Part::Trailer => {
                    let len = self.lines(|input| fields::copy_trailer(input, out))?;
                    len.map(|len| (len, Part::Head))
                }
            };
            let Some((len, next)) = step else { return Ok(None) };
            self.advance(len, next);
        }
    }

    /// After [`Self::body`], how many of the bytes to come can go on without being added.
    pub fn data_due(&self) -> u64 {
        if let Part::Data { left, .. } = self.part { left } else { 0 }
    }

    pub fn skip_data(&mut self, len: usize) {
        if let Part::Data { left, is_chunk } = self.part {
            self.part = Part::data(left - len as u64, is_chunk);
        }
    }

    fn advance(&mut self, len: usize, next: Part) {
        (self.start, self.tried, self.part) = (self.start + len, 0, next);
    }

    /// Reads a part that ends with the end of a line.
    fn lines<T>(&mut self, parse: impl FnOnce(&[u8]) -> httparse::Result<T>) -> Progress<T> {
        let unread = &self.input[self.start..];
        let unread = &unread[..unread.len().min(MAX_PART_BYTES)];
        let tried = std::mem::replace(&mut self.tried, unread.len());
        // Parsing again for each byte that trickles in would take quadratic time.
        let may_be_whole = !unread.is_empty() && (tried == 0 || unread[tried..].contains(&b'\n'));
        match may_be_whole.then(|| parse(unread)).transpose().or(Err(Malformed))? {
            Some(Status::Complete(part)) => Ok(Some(part)),
            _ if unread.len() == MAX_PART_BYTES => Err(Malformed),
            _ => Ok(None),
        }
    }
}

impl Part {
    fn data(left: u64, is_chunk: bool) -> Self {
        match (left, is_chunk) {
            (0, true) => Self::ChunkEnd,
            (0, false) => Self::Head,
            _ => Self::Data { left, is_chunk },
        }
    }
}

fn chunk_end(input: &[u8], out: &mut Vec<u8>) -> httparse::Result<(usize, Part)> {
    match input {
        b"\r" => Ok(Status::Partial),
        [b'\r', b'\n', ..] => {
            out.extend(b"\r\n");
            Ok(Status::Complete((2, Part::ChunkSize)))
        }
        _ => Err(httparse::Error::NewLine),
    }
}

fn chunk_size(input: &[u8], out: &mut Vec<u8>) -> httparse::Result<(usize, Part)> {
    let Some(end) = input.iter().position(|byte| *byte == b'\n') else {
        return Ok(Status::Partial);
    };
    match httparse::parse_chunk_size(&input[..=end]) {
        Ok(Status::Complete((len, size))) if input[0].is_ascii_hexdigit() => {
            // Without its extensions, in which servers differ on where the line ends.
            out.extend(format!("{size:x}\r\n").as_bytes());
            let next = if size == 0 { Part::Trailer } else { Part::data(size, true) };
            Ok(Status::Complete((len, next)))
        }
        _ => Err(httparse::Error::Token),
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) mod replay;
#[cfg(test)]
mod tests;
