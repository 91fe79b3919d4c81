//! A service fetches pictures from URLs that its customers supply.

pub mod support;

use egress::client::{Client, Error, Exceeded, Limits};
use egress::{Checker, Policy};
use std::time::Duration;
use support::{PUBLIC, Server, in_private_network, reply};

const MAX_BYTES: u64 = 1 << 20;

fn main() {
    in_private_network(async {
        let server = Server::start(|path, stream| match path {
            "/cat.png" => reply(stream, "200 OK\r\ncontent-type: image/png", b"a cat"),
            // It declares no length, so only counting stops it.
            "/huge.png" => reply(stream, "200 OK\r\ncontent-type: image/png", &vec![0; 8 << 20]),
            _ => reply(stream, "200 OK\r\ncontent-type: text/html", b"<script>"),
        });
        let policy = Policy::builder().allow("@public").unwrap().build();
        let checker = Checker::with_resolver(policy, |_| async { Ok(vec![PUBLIC]) });
        let limits = Limits {
            content_types: vec!["image/png".into(), "image/jpeg".into()],
            max_bytes: Some(MAX_BYTES),
            timeout: Some(Duration::from_secs(30)),
            ..Limits::default()
        };
        let client = Client::new(checker, limits).unwrap();

        assert_eq!(client.download("http://cdn.example/cat.png").await.unwrap(), b"a cat");

        let error = client.download("http://cdn.example/huge.png").await.unwrap_err();
        println!("for the customer: {error}");
        assert!(matches!(error, Error::Limit(Exceeded::Bytes(MAX_BYTES))));

        let error = client.download("http://cdn.example/page.png").await.unwrap_err();
        println!("for the customer: {error}");
        assert!(matches!(error, Error::Limit(Exceeded::ContentType(_))));
        assert_eq!(server.seen().len(), 3);
    });
}
