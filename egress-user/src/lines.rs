//! Reads lines of any bytes and any length in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

const BUFFER_BYTES: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Lines<R> {
    reader: BufReader<R>,
    max_bytes: usize,
    line: Vec<u8>,
}

pub struct Line<'a> {
    /// Without its line ending.
    pub bytes: &'a [u8],
    /// The line was too long, and `bytes` is only its start.
    pub cut: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, max_bytes: usize) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, input), max_bytes, line: Vec::new() }
    }

    pub fn read(&mut self) -> io::Result<Option<Line<'_>>> {
        self.line.clear();
        let mut bounded = (&mut self.reader).take(self.max_bytes as u64 + 1);
        if bounded.read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        self.line.pop_if(|last| *last == b'\n');
        let cut = self.line.len() > self.max_bytes;
        if cut {
            self.reader.skip_until(b'\n')?;
        }
        self.line.pop_if(|last| *last == b'\r');
        Ok(Some(Line { bytes: self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line), cut }))
    }

    /// Whether the next read may have to wait for the writer.
    pub fn may_block(&self) -> bool {
        !self.reader.buffer().contains(&b'\n')
    }
}
