//! A rustls client whose hello a test can cut and alter before it is sent.

use std::io::{self, Read, Write};
use std::sync::Arc;

use egress_tests::plan::LISTED;
use egress_tests::servers::certificates;
use egress_tests::{Probe, Wire, position};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

const RECORD_HEADER: usize = 5;

/// As long as [`LISTED`], so that one can be written over the other.
pub const IMPOSTOR: &str = "hidden.example";

pub struct Client {
    name: String,
    connection: ClientConnection,
    /// One TLS record, which the test must send itself.
    pub hello: Vec<u8>,
}

impl Client {
    /// An address for `name` gives a hello with no name.
    pub fn new(name: &str) -> Self {
        Self::with(name, configuration(certificates::crypto_provider()))
    }

    /// A hello of over 2 KB that ends with the name, as a post-quantum browser's may.
    pub fn with_name_last(name: &str) -> Self {
        let mut padded = configuration(certificates::crypto_provider());
        padded.alpn_protocols = vec![vec![b'p'; 200]; 10];
        // rustls shuffles its extensions.
        (0..10_000)
            .map(|_| Self::with(name, padded.clone()))
            .find(|client| client.hello.ends_with(name.as_bytes()))
            .expect("a shuffle that puts the name last")
    }

    /// Leads with a group that the lab's server lacks, and so is asked for a second hello.
    pub fn needing_retry(name: &str) -> Self {
        let mut provider = certificates::crypto_provider();
        provider.kx_groups = vec![kx_group::SECP384R1, kx_group::X25519];
        Self::with(name, configuration(provider))
    }

    fn with(name: &str, configuration: ClientConfig) -> Self {
        let server = name.to_owned().try_into().expect("a server name");
        let connection = ClientConnection::new(Arc::new(configuration), server);
        let mut client = Self {
            name: name.to_owned(),
            connection: connection.expect("a TLS client"),
            hello: Vec::new(),
        };
        client.hello = client.pending_bytes();
        client
    }

    /// Where the name starts in the hello.
    pub fn name_offset(&self) -> usize {
        position(&self.hello, self.name.as_bytes()).expect("a hello with the name")
    }

    /// The same hello, in records of at most `size` bytes.
    pub fn hello_in_records(&self, size: usize) -> Vec<u8> {
        let (header, message) = self.hello.split_at(RECORD_HEADER);
        let record =
            |part: &[u8]| [&header[..3], &(part.len() as u16).to_be_bytes(), part].concat();
        message.chunks(size).flat_map(record).collect()
    }

    /// Reads the server's HelloRetryRequest, and returns the answer to it, unsent.
    pub fn second_hello(&mut self, wire: &mut Wire) -> Vec<u8> {
        while !self.connection.wants_write() {
            assert_ne!(self.connection.read_tls(wire).expect("a retry request"), 0);
            self.connection.process_new_packets().expect("a sound retry request");
        }
        self.pending_bytes()
    }

    /// Goes on from a hello that has been sent, to the end of one request.
    pub fn fetch(&mut self, wire: &mut Wire) -> io::Result<String> {
        let mut stream = rustls::Stream::new(&mut self.connection, wire);
        let host = &self.name;
        let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    #[track_caller]
    pub fn send_and_assert_served(
        mut self,
        probe: &mut Probe,
        send: impl for<'a> Fn(&'a mut Probe, &Self) -> Wire<'a>,
    ) {
        let mut wire = send(probe, &self);
        let response = self.fetch(&mut wire).expect("a TLS exchange");
        assert!(response.ends_with(&format!("hello from {}\n", self.name)), "{response}");
    }

    fn pending_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.connection.wants_write() {
            self.connection.write_tls(&mut bytes).expect("write to memory");
        }
        bytes
    }
}

pub fn renamed(hello: &[u8], name: &str) -> Vec<u8> {
    let start = position(hello, LISTED.as_bytes()).expect("the listed name");
    [&hello[..start], name.as_bytes(), &hello[start + LISTED.len()..]].concat()
}

/// The shortest record that accepts a hello.
pub fn server_hello() -> Vec<u8> {
    [&[22, 3, 3, 0, 42, 2, 0, 0, 38, 3, 3][..], &[0; 36]].concat()
}

fn configuration(provider: CryptoProvider) -> ClientConfig {
    let authority = CertificateDer::from_pem_slice(certificates::authority_pem().as_bytes());
    let mut roots = RootCertStore::empty();
    roots.add(authority.expect("PEM")).expect("a root");
    ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("protocol versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}
