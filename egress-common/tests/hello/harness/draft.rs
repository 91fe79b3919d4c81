//! Writes hellos, good and bad.

pub const HANDSHAKE: u8 = 22;
pub const RECORD_HEADER_LEN: usize = 5;
const MAX_RECORD_LEN: usize = 1 << 14;

pub type Extension = (u16, Vec<u8>);

/// Removes some bytes at a place, and puts others there. Places wrap round.
pub type Edit = (u16, u8, Vec<u8>);

#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub session_id_len: u8,
    pub extensions: Vec<Extension>,
    /// Made before the message is cut into records.
    pub message_edits: Vec<Edit>,
    pub record_lens: Vec<u16>,
    pub stream_edits: Vec<Edit>,
}

impl Draft {
    pub fn to_stream(&self) -> Vec<u8> {
        // rustls takes no hello without it.
        let signature_algorithms = (13, vec![0, 2, 4, 3]);
        let extensions = [&signature_algorithms].into_iter().chain(&self.extensions);
        let extensions = extensions
            .flat_map(|(kind, body)| [kind.to_be_bytes().into(), sized(2, body)].concat());
        let body = [
            vec![3, 3],
            vec![0x5a; 32],
            sized(1, &vec![0xa5; self.session_id_len.into()]),
            sized(2, &[0x13, 0x01, 0xc0, 0x2b]),
            sized(1, &[0]),
            sized(2, &extensions.collect::<Vec<_>>()),
        ];
        let message = edited([vec![1], sized(3, &body.concat())].concat(), &self.message_edits);
        edited(in_records(&message, &self.record_lens), &self.stream_edits)
    }
}

/// A `server_name` extension. A proper one has one name.
pub fn server_name(names: &[impl AsRef<[u8]>]) -> Extension {
    let entries = names.iter().flat_map(|name| [vec![0], sized(2, name.as_ref())].concat());
    (0, sized(2, &entries.collect::<Vec<_>>()))
}

pub fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind, 3, 3], sized(2, body)].concat()
}

/// Records of these lengths, and then as few more as it takes.
pub fn in_records(mut message: &[u8], lens: &[u16]) -> Vec<u8> {
    let mut lens = lens.iter().map(|len| usize::from(*len));
    let mut stream = Vec::new();
    while !message.is_empty() {
        let (body, rest) =
            message.split_at(lens.next().unwrap_or(MAX_RECORD_LEN).min(message.len()));
        stream.extend(record(HANDSHAKE, body));
        message = rest;
    }
    stream
}

fn sized(width: usize, body: &[u8]) -> Vec<u8> {
    [&body.len().to_be_bytes()[size_of::<usize>() - width..], body].concat()
}

fn edited(mut bytes: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for (place, removed, added) in edits {
        let start = usize::from(*place) % (bytes.len() + 1);
        bytes.splice(start..bytes.len().min(start + usize::from(*removed)), added.iter().copied());
    }
    bytes
}
