//! Reads the server name out of the TLS hellos of one connection, however they are cut.
//!
//! The kernel sees each TCP segment once on its way out and cannot hold one back, so the reader
//! keeps its place between segments. It looks at single bytes and skips what it has no use for.
//!
//! It stays on past the first name. A second `server_name` extension is refused, since servers
//! differ in which one they take, and so is any further handshake message, unless the server has
//! asked for a second hello. That one is read like the first.

use bytemuck::{Pod, Zeroable};

/// The longest name that a hello can show: DNS's limit, and a trailing dot.
pub const MAX_NAME_LEN: usize = 254;

/// The name as shown, in lower case. Any `u8` is an index, so the verifier needs no bounds check.
pub type NameBuffer = [u8; 256];

/// How much of a server's first segment [`HelloReader::server_sent`] needs.
pub const SERVER_PREFIX_LEN: usize = 19;

/// The length of a record that holds one alert.
pub const WARNING_LEN: usize = 7;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const RECORD_HEADER_LEN: u8 = 5;
const CLIENT_HELLO: u64 = 1;
const SERVER_HELLO: u8 = 2;
const VERSION_AND_RANDOM_LEN: u32 = 34;
const SERVER_NAME_EXTENSION: u64 = 0;
/// The start of the random value that marks a HelloRetryRequest (RFC 8446, section 4.1.3).
const RETRY_RANDOM: u64 = 0xcf21_ad74_e59a_6111;

/// What a segment brought to light.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Nothing,
    /// The segment holds the last byte of a name.
    Name,
    /// The segment ends a hello that had no name.
    NoName,
    /// The stream does not begin as TLS does.
    NotTls,
    /// The stream begins as TLS does, but is no well-formed hello.
    Unreadable,
}

/// The part of the hello that the next byte belongs to.
mod field {
    pub const MESSAGE_HEADER: u8 = 0;
    pub const SESSION_ID_LEN: u8 = 1;
    pub const CIPHERS_LEN: u8 = 2;
    pub const COMPRESSIONS_LEN: u8 = 3;
    pub const EXTENSIONS_LEN: u8 = 4;
    pub const EXTENSION_HEADER: u8 = 5;
    pub const NAME_HEADER: u8 = 6;
    pub const NAME: u8 = 7;
    /// Each field's size in bytes, a nibble each, lowest first. The name is read byte by byte.
    pub const SIZES: u32 = 0x1542_1214;
}

/// What the server's first message was.
mod answer {
    pub const RETRY: u8 = 1;
    pub const ACCEPTED: u8 = 2;
}

/// The reader's place in a connection. All zeroes is the start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HelloReader {
    /// The bytes of the current field so far.
    value: u64,
    /// The sequence number of the first byte not yet read.
    next: u32,
    record_left: u32,
    message_left: u32,
    skip: u32,
    extension_len: u32,
    header_read: u8,
    record_type: u8,
    field: u8,
    field_read: u8,
    name_len: u8,
    name_read: u8,
    hellos: u8,
    finding: u8,
    /// The only field that the receiving side writes, so the two sides need no lock.
    answer: u8,
    started: u8,
    record_len_high: u8,
    _padding: u8,
}

/// A segment starts beyond the bytes read so far, so it cannot be judged yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap;

impl HelloReader {
    /// Starts a connection whose first byte of data has this sequence number.
    #[inline(always)]
    pub fn start_at(&mut self, sequence: u32) {
        // A SYN that is sent again must not rewind past the data that Fast Open put in the first.
        if self.started == 0 {
            self.started = 1;
            self.next = sequence;
        }
    }

    /// Begins a segment, and gives the offset of its first byte that has not been read before.
    #[inline(always)]
    pub fn enter_segment(&mut self, sequence: u32) -> Result<u32, Gap> {
        self.finding = Finding::Nothing as u8;
        let offset = self.next.wrapping_sub(sequence);
        if offset.cast_signed() < 0 { Err(Gap) } else { Ok(offset) }
    }

    /// Reads `byte`, the first of `available` unread ones in the segment. Gives how many to move
    /// on by, or `None` if the rest of the stream can change nothing.
    #[inline(always)]
    pub fn step(&mut self, byte: u8, available: u32, name: &mut NameBuffer) -> Option<u32> {
        let read = if self.record_left == 0 {
            self.record_header(byte)
        } else {
            self.record_body(byte, available.min(self.record_left), name)
        };
        match read {
            Ok(count) => {
                self.next = self.next.wrapping_add(count);
                Some(count)
            }
            Err(finding) => {
                self.finding = finding as u8;
                None
            }
        }
    }

    /// What the current segment has shown.
    #[inline(always)]
    pub fn finding(&self) -> Finding {
        match self.finding {
            0 => Finding::Nothing,
            1 => Finding::Name,
            2 => Finding::NoName,
            3 => Finding::NotTls,
            _ => Finding::Unreadable,
        }
    }

    /// The length of the name after [`Finding::Name`].
    #[inline(always)]
    pub fn name_len(&self) -> u8 {
        self.name_len
    }

    /// Notes the first bytes that the server sent.
    #[inline(always)]
    pub fn server_sent(&mut self, prefix: &[u8; SERVER_PREFIX_LEN]) {
        let [record, _, _, high, low, message, _, _, _, _, _, random @ ..] = *prefix;
        let in_one_record = usize::from(u16::from_be_bytes([high, low])) >= SERVER_PREFIX_LEN;
        if record == HANDSHAKE && message == SERVER_HELLO && in_one_record {
            let retry = u64::from_be_bytes(random) == RETRY_RANDOM;
            self.answer = if retry { answer::RETRY } else { answer::ACCEPTED };
        }
    }

    /// Whether the server has had every hello that it will take in the clear.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.answer != 0 && self.hellos >= self.hellos_expected()
    }

    #[inline(always)]
    fn hellos_expected(&self) -> u8 {
        if self.answer == answer::RETRY { 2 } else { 1 }
    }

    #[inline(always)]
    fn record_header(&mut self, byte: u8) -> Result<u32, Finding> {
        let between_hellos = self.message_left == 0 && self.field_read == 0 && self.hellos > 0;
        match self.header_read {
            0 if byte == HANDSHAKE => self.record_type = byte,
            // Early data and the dummy change of cipher can come before the server's answer.
            0 if (CHANGE_CIPHER_SPEC..=APPLICATION_DATA).contains(&byte) => {
                require(between_hellos)?;
                self.record_type = byte;
            }
            0 if self.record_type == 0 => return Err(Finding::NotTls),
            0 => return Err(Finding::Unreadable),
            3 => self.record_len_high = byte,
            4 => self.record_left = u32::from(u16::from_be_bytes([self.record_len_high, byte])),
            _ => {}
        }
        self.header_read += 1;
        if self.header_read >= RECORD_HEADER_LEN {
            self.header_read = 0;
        }
        Ok(1)
    }

    #[inline(always)]
    fn record_body(&mut self, byte: u8, run: u32, name: &mut NameBuffer) -> Result<u32, Finding> {
        if self.record_type != HANDSHAKE {
            self.record_left -= run;
            return Ok(run);
        }
        let count = if self.skip > 0 {
            let count = run.min(self.skip);
            self.skip -= count;
            self.message_left -= count;
            count
        } else {
            self.field_byte(byte, name)?;
            1
        };
        self.record_left -= count;
        if self.message_left == 0 && self.field != field::MESSAGE_HEADER {
            self.end_hello()?;
        }
        Ok(count)
    }

    #[inline(always)]
    fn field_byte(&mut self, byte: u8, name: &mut NameBuffer) -> Result<(), Finding> {
        if self.field == field::MESSAGE_HEADER {
            // One finding a segment: a server cannot have answered a hello that is still here.
            require(self.hellos < self.hellos_expected() && self.finding == 0)?;
        } else {
            self.message_left -= 1;
        }
        if self.field == field::NAME {
            return self.name_byte(byte, name);
        }
        self.value = self.value << 8 | u64::from(byte);
        self.field_read += 1;
        if u32::from(self.field_read) < field::SIZES >> (4 * (self.field & 7)) & 0xf {
            return Ok(());
        }
        let value = core::mem::take(&mut self.value);
        self.field_read = 0;
        self.end_field(value)?;
        require(self.skip <= self.message_left)
    }

    #[inline(always)]
    fn end_field(&mut self, value: u64) -> Result<(), Finding> {
        let low = value as u32 & 0xffff;
        match self.field {
            field::MESSAGE_HEADER => {
                require(value >> 24 == CLIENT_HELLO)?;
                self.message_left = value as u32 & 0xff_ffff;
                self.skip = VERSION_AND_RANDOM_LEN;
                self.name_len = 0;
            }
            field::SESSION_ID_LEN | field::CIPHERS_LEN | field::COMPRESSIONS_LEN => self.skip = low,
            field::EXTENSIONS_LEN => require(low == self.message_left)?,
            field::EXTENSION_HEADER if value >> 16 != SERVER_NAME_EXTENSION => {
                self.skip = low;
                return Ok(());
            }
            field::EXTENSION_HEADER => {
                require(self.name_len == 0 && low <= self.message_left)?;
                self.extension_len = low;
            }
            field::NAME_HEADER => {
                // The list holds one entry, of type host_name (0), and fills the extension.
                let only_entry = u64::from(low + 3) << 24 | u64::from(low);
                require(value == only_entry && self.extension_len == low + 5)?;
                require((1..=MAX_NAME_LEN as u32).contains(&low))?;
                self.name_len = low as u8;
                self.name_read = 0;
            }
            _ => return Err(Finding::Unreadable),
        }
        self.field += 1;
        Ok(())
    }

    #[inline(always)]
    fn name_byte(&mut self, byte: u8, name: &mut NameBuffer) -> Result<(), Finding> {
        let byte = byte.to_ascii_lowercase();
        // Servers differ in where they end a name that holds anything else.
        require(matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_'))?;
        name[usize::from(self.name_read)] = byte;
        self.name_read = self.name_read.wrapping_add(1);
        if self.name_read == self.name_len {
            self.finding = Finding::Name as u8;
            self.field = field::EXTENSION_HEADER;
        }
        Ok(())
    }

    #[inline(always)]
    fn end_hello(&mut self) -> Result<(), Finding> {
        let may_end = matches!(self.field, field::EXTENSIONS_LEN | field::EXTENSION_HEADER);
        require(may_end && self.field_read == 0)?;
        if self.name_len == 0 {
            self.finding = Finding::NoName as u8;
        }
        self.hellos += 1;
        self.field = field::MESSAGE_HEADER;
        Ok(())
    }
}

/// Whether this is a warning, which some TLS 1.2 servers put before their first message.
#[inline(always)]
pub fn is_warning(record: [u8; WARNING_LEN]) -> bool {
    matches!(record, [ALERT, _, _, 0, 2, 1, _])
}

#[inline(always)]
fn require(well_formed: bool) -> Result<(), Finding> {
    if well_formed { Ok(()) } else { Err(Finding::Unreadable) }
}
