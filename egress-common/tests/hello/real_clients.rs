//! Whole conversations between a rustls client and server, with the reader in between.

use crate::harness::connection::{Connection, Cut, Stage};
use crate::{cuts, first_sequences, name, seeded};
use proptest::prelude::*;
use proptest::sample::select;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, RootCertStore, ServerConfig, ServerConnection,
};
use std::io::{Read, Write};
use std::sync::Arc;

const HOST: &str = "listed.example";
const REQUEST: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Handshake {
    Tls12,
    Tls13,
    Retry,
    EarlyData,
    EarlyDataThenRetry,
}

struct Ends {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    /// The same server, had it lost the group that clients lead with.
    choosy_server: Arc<ServerConfig>,
}

#[allow(deprecated, reason = "no secret here must outlast a quantum computer")]
fn provider(groups: &[&'static dyn rustls::crypto::SupportedKxGroup]) -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { kx_groups: groups.into(), ..ring::default_provider() })
}

fn ends(handshake: Handshake, max_record: Option<usize>, padding: usize) -> Ends {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let certificate =
        rcgen::CertificateParams::new([HOST.into()]).unwrap().self_signed(&key).unwrap();
    let both_groups = provider(&[kx_group::X25519, kx_group::SECP256R1]);
    let mut roots = RootCertStore::empty();
    roots.add(certificate.der().clone()).unwrap();
    let mut client = ClientConfig::builder_with_provider(both_groups.clone())
        .with_protocol_versions(&[if handshake == Handshake::Tls12 { &TLS12 } else { &TLS13 }])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    client.enable_early_data = true;
    client.max_fragment_size = max_record;
    client.alpn_protocols = vec![vec![b'p'; 200]; padding];
    let server = |provider| {
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())
            .unwrap();
        server.max_early_data_size = 1000;
        Arc::new(server)
    };
    Ends {
        client: Arc::new(client),
        server: server(both_groups),
        choosy_server: server(provider(&[kx_group::SECP256R1])),
    }
}

fn pending(end: &mut rustls::Connection) -> Vec<u8> {
    let mut bytes = Vec::new();
    while end.wants_write() {
        end.write_tls(&mut bytes).unwrap();
    }
    bytes
}

fn feed(end: &mut rustls::Connection, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        end.read_tls(&mut bytes).unwrap();
        end.process_new_packets().unwrap();
    }
}

/// Gets a request through to the server. Says whether the client sent early data, and whether the
/// server asked for a second hello.
fn converse(
    (client, server): (&Arc<ClientConfig>, &Arc<ServerConfig>),
    connection: &mut Connection,
    cuts: &[Cut],
) -> (bool, bool) {
    let mut client = ClientConnection::new(client.clone(), HOST.try_into().unwrap()).unwrap();
    let sent_early =
        client.early_data().map(|mut early| early.write_all(REQUEST).unwrap()).is_some();
    client.writer().write_all(REQUEST).unwrap();
    let (mut client, mut server) =
        (client.into(), ServerConnection::new(server.clone()).unwrap().into());
    for _flight in 0..4 {
        let before = connection.delivered().len();
        connection.send(&pending(&mut client), cuts);
        feed(&mut server, &connection.delivered()[before..]);
        let answer = pending(&mut server);
        connection.receive(&answer);
        feed(&mut client, &answer);
    }
    let mut request = [0; REQUEST.len()];
    server.reader().read_exact(&mut request).expect("the request arrives");
    assert_eq!(request, REQUEST);
    (sent_early, server.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_real_client_is_never_refused(
        handshake in select(&[
            Handshake::Tls12,
            Handshake::Tls13,
            Handshake::Retry,
            Handshake::EarlyData,
            Handshake::EarlyDataThenRetry,
        ][..]),
        max_record in proptest::option::of(64..600_usize),
        padding in 0..12_usize,
        first in first_sequences(),
        cuts in cuts(),
    ) {
        let ends = ends(handshake, max_record, padding);
        let resumes = matches!(handshake, Handshake::EarlyData | Handshake::EarlyDataThenRetry);
        let retries = matches!(handshake, Handshake::Retry | Handshake::EarlyDataThenRetry);
        if resumes {
            converse((&ends.client, &ends.server), &mut Connection::new(0), &[]);
        }
        let server = if retries { &ends.choosy_server } else { &ends.server };
        let mut connection = Connection::new(first);
        prop_assert_eq!(converse((&ends.client, server), &mut connection, &cuts), (resumes, retries));
        prop_assert_eq!(connection.stage, Stage::Open);
        prop_assert_eq!(connection.shown, vec![name(HOST); 1 + usize::from(retries)]);
    }
}
