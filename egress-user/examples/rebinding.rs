//! A name answers with a public address when it is checked, and with loopback ever after.

pub mod support;

use egress::client::{Client, Error, Limits};
use egress::{Checker, Policy, Reason};
use std::sync::atomic::{AtomicBool, Ordering};
use support::{LOOPBACK, PUBLIC, Server, in_private_network, reply};

fn main() {
    in_private_network(async {
        let server = Server::start(|_, stream| reply(stream, "200 OK", b"hello"));
        let policy = Policy::builder().allow("shifty.example").unwrap().build();
        let asked_before = AtomicBool::new(false);
        let checker = Checker::with_resolver(policy, move |_| {
            let again = asked_before.swap(true, Ordering::Relaxed);
            async move { Ok(vec![if again { LOOPBACK } else { PUBLIC }]) }
        });
        let client = Client::new(checker, Limits::default()).unwrap();

        // The connection goes to the address that was vetted. There is no second lookup to fool.
        assert_eq!(client.download("http://shifty.example/").await.unwrap(), b"hello");

        let Err(Error::Denied(violation)) = client.download("http://shifty.example/").await else {
            panic!("the internal answer was used");
        };
        println!("for the model: {violation}");
        assert_eq!(violation.reason, Reason::Rebinding);
        assert_eq!(server.seen().iter().map(|seen| seen.address).collect::<Vec<_>>(), [PUBLIC]);
    });
}
