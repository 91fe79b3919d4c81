//! A fetch tool is given a public URL that redirects to an internal service.

pub mod support;

use egress::client::{Client, Error, Limits};
use egress::{Checker, Policy, Reason};
use support::{PUBLIC, Server, in_private_network, reply};

fn main() {
    in_private_network(async {
        let server = Server::start(|path, stream| match path {
            "/article" => reply(stream, "200 OK", b"an article"),
            "/trap" => reply(stream, "302 Found\r\nlocation: http://127.0.0.1/secret", b""),
            _ => reply(stream, "200 OK", b"the secret"),
        });
        let policy = Policy::builder().allow("@public").unwrap().build();
        // A real tool passes the policy alone, and gets the system's resolver.
        let checker = Checker::with_resolver(policy, |_| async { Ok(vec![PUBLIC]) });
        let client = Client::new(checker, Limits::default()).unwrap();

        assert_eq!(client.download("http://blog.example/article").await.unwrap(), b"an article");

        let Err(Error::Denied(violation)) = client.download("http://blog.example/trap").await
        else {
            panic!("the redirect was followed");
        };
        println!("for the model: {violation}");
        assert_eq!(violation.reason, Reason::Loopback);
        assert!(server.seen().iter().all(|request| !request.text.contains("/secret")));
    });
}
