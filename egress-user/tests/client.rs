//! The resolving check and the guarded client, each test in a network namespace of its own.

#[path = "../examples/support/mod.rs"]
pub mod support;

use egress::client::reqwest::{Method, Request};
use egress::client::{Client, Error, Exceeded, Limits, reqwest, reqwest_middleware, rustls};
use egress::{Checker, Name, Policy, PolicyBuilder, Reason};
use std::io::{self, Write};
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use support::{LOOPBACK, PUBLIC, Server, in_private_network, read_request, reply};

fn allowing(rules: &str) -> PolicyBuilder {
    Policy::builder().allow(rules).unwrap()
}

fn checker(policy: PolicyBuilder) -> Checker {
    Checker::with_resolver(policy.build(), |name: Name| async move {
        let answers: &[&str] = match name.as_str() {
            "mixed.example" => &["127.0.0.1", "93.184.216.34", "10.0.0.5", "93.184.216.34"],
            "intranet.example" => &["10.0.0.5"],
            "metadata.example" => &["169.254.169.254"],
            "me.example" => &["93.184.217.1"],
            "gone.example" => return Err(io::ErrorKind::NotFound.into()),
            "slow.example" => std::future::pending().await,
            "secret-data.evil.test" => panic!("an unlisted name was looked up"),
            _ => &["93.184.216.34"],
        };
        Ok(answers.iter().map(|answer| answer.parse().unwrap()).collect())
    })
}

fn client(rules: &str, limits: Limits) -> Client {
    Client::new(checker(allowing(rules)), limits).unwrap()
}

fn site(path: &str, stream: &mut dyn Write) -> io::Result<()> {
    match path.split('/').collect::<Vec<_>>()[1..] {
        ["loop"] => reply(stream, "302 Found\r\nlocation: /loop", b""),
        ["file"] => reply(stream, "302 Found\r\nlocation: file:///etc/passwd", b""),
        ["go", status, host] => {
            reply(stream, &format!("{status} Go\r\nlocation: //{host}/end"), b"")
        }
        ["type", kind, subtype] => {
            reply(stream, &format!("200 OK\r\ncontent-type: {kind}/{subtype}"), b"")
        }
        ["declared"] => reply(stream, "200 OK\r\ncontent-length: 11", b"01234567890"),
        ["bytes", count] => reply(stream, "200 OK", &vec![0; count.parse().unwrap()]),
        ["stall"] => reply(stream, "200 OK", b"a start").map(|()| std::thread::park()),
        _ => reply(stream, "200 OK", b"the end"),
    }
}

fn denial<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Reason {
    match outcome {
        Err(Error::Denied(violation)) => violation.reason,
        other => panic!("not denied: {other:?}"),
    }
}

fn exceeded<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Exceeded {
    match outcome {
        Err(Error::Limit(exceeded)) => exceeded,
        other => panic!("no limit was broken: {other:?}"),
    }
}

#[test]
fn resolving_check_keeps_only_vetted_addresses() {
    in_private_network(async {
        let names = "mixed.example,intranet.example,metadata.example,me.example,gone.example";
        let listed = checker(allowing(names));
        let private = checker(Policy::builder().allow_private(names).unwrap());
        let public = checker(allowing("@public").deny("93.184.216.0/24:80").unwrap());
        let by_address = checker(allowing("intranet.example, 10.0.0.5:5432"));
        let intranet: IpAddr = "10.0.0.5".parse().unwrap();
        for (checker, target, expected) in [
            (&listed, "https://mixed.example/", Ok(vec![PUBLIC])),
            (&listed, "mixed.example:22", Err(Reason::PortNotAllowed)),
            (&listed, "https://intranet.example/", Err(Reason::Rebinding)),
            (&listed, "https://metadata.example/", Err(Reason::Metadata)),
            (&listed, "https://me.example/", Err(Reason::Rebinding)),
            (&listed, "https://gone.example/", Err(Reason::Unresolved)),
            (&listed, "gone.example:22", Err(Reason::PortNotAllowed)),
            (&listed, "https://secret-data.evil.test/", Err(Reason::NotListed)),
            (&private, "https://mixed.example/", Ok(vec![LOOPBACK, PUBLIC, intranet])),
            (&private, "https://metadata.example/", Err(Reason::Metadata)),
            (&public, "https://93.184.217.1/", Err(Reason::OwnAddress)),
            (&public, "https://[::ffff:93.184.217.1]/", Err(Reason::OwnAddress)),
            (&public, "mixed.example:22", Err(Reason::NotListed)),
            (&public, "http://any.example/", Err(Reason::DeniedByRule)),
            (&public, "https://any.example/", Ok(vec![PUBLIC])),
            (&by_address, "intranet.example:5432", Ok(vec![intranet])),
            (&by_address, "intranet.example:443", Err(Reason::Private)),
        ] {
            let outcome = checker.check_target(target).await;
            let outcome = outcome.map(|permit| permit.addresses).map_err(|error| error.reason);
            assert_eq!(outcome, expected, "{target}");
        }
    });
}

#[test]
fn every_redirect_is_checked() {
    in_private_network(async {
        let server = Server::start(site);
        let client = client("a.example, b.example, intranet.example", Limits::default());
        for (path, reason) in [
            ("go/302/other.example", Reason::NotListed),
            ("go/301/b.example:8080", Reason::PortNotAllowed),
            ("go/307/intranet.example", Reason::Rebinding),
            ("go/308/2130706433", Reason::Loopback),
            ("go/303/localhost", Reason::Loopback),
            ("go/302/[bad", Reason::BadUrl),
            ("file", Reason::BadScheme),
        ] {
            assert_eq!(denial(client.get(&format!("http://a.example/{path}")).await), reason);
        }
        assert!(server.seen().iter().all(|seen| !seen.text.contains("/end")));

        let response = client.get("http://a.example/go/302/b.example").await.unwrap();
        assert_eq!(response.url().as_str(), "http://b.example/end");
        assert_eq!(exceeded(client.get("http://a.example/loop").await), Exceeded::Redirects(10));
        // The proxy that the environment names is on loopback.
        assert!(server.seen().iter().all(|seen| seen.address == PUBLIC));
    });
}

#[test]
fn a_redirect_keeps_credentials_and_bodies_only_where_they_belong() {
    in_private_network(async {
        let server = Server::start(site);
        let client = client("a.example, b.example", Limits::default());
        for (path, method, has_key, has_body) in [
            ("307/a.example", "post", true, true),
            ("307/b.example", "post", false, true),
            ("302/a.example", "get", true, false),
            ("303/b.example", "get", false, false),
        ] {
            let url = format!("http://a.example/go/{path}").parse().unwrap();
            let mut request = Request::new(Method::POST, url);
            request.headers_mut().insert("x-api-key", "hunter2".parse().unwrap());
            *request.body_mut() = Some("payload".into());
            client.execute(request).await.unwrap();
            let last = server.seen().pop().unwrap().text;
            assert!(last.starts_with(&format!("{method} /end")), "{last}");
            assert_eq!((last.contains("hunter2"), last.contains("payload")), (has_key, has_body));
        }
    });
}

#[test]
fn a_host_header_for_another_site_is_refused() {
    in_private_network(async {
        let server = Server::start(site);
        let client = client("a.example", Limits::default());
        let with_host = |host: &str| {
            let mut request = Request::new(Method::GET, "http://a.example/".parse().unwrap());
            request.headers_mut().insert("host", host.parse().unwrap());
            client.execute(request)
        };
        assert_eq!(denial(with_host("other.example").await), Reason::NameMismatch);
        assert_eq!(denial(with_host("other.example@a.example").await), Reason::NameMismatch);
        assert!(server.seen().is_empty());
        assert!(with_host("A.example:80").await.is_ok());
    });
}

#[test]
fn limits_hold() {
    in_private_network(async {
        let _server = Server::start(site);
        let small = client("a.example", Limits { max_bytes: Some(10), ..Limits::default() });
        assert_eq!(small.download("http://a.example/bytes/10").await.unwrap().len(), 10);
        assert_eq!(
            exceeded(small.download("http://a.example/bytes/11").await),
            Exceeded::Bytes(10)
        );
        assert_eq!(exceeded(small.get("http://a.example/declared").await), Exceeded::Bytes(10));

        let content_types = vec!["image/*".into(), "text/plain".into()];
        let typed = client("a.example", Limits { content_types, ..Limits::default() });
        for (path, allowed) in [
            ("type/image/png", true),
            ("type/text/plain;charset=utf-8", true),
            ("type/text/html", false),
            ("type/imagery/png", false),
            ("type/image/png,html", false),
            ("untyped", false),
        ] {
            let outcome = typed.get(&format!("http://a.example/{path}")).await;
            assert_eq!(outcome.is_ok(), allowed, "{path}");
        }

        let secure = client("a.example", Limits { https_only: true, ..Limits::default() });
        assert_eq!(denial(secure.get("http://a.example/").await), Reason::BadScheme);

        // Neither of these would ever finish.
        let timeout = Some(Duration::from_millis(100));
        let hurried = client("a.example, slow.example", Limits { timeout, ..Limits::default() });
        assert_eq!(exceeded(hurried.download("http://a.example/stall").await), Exceeded::Time);
        assert_eq!(exceeded(hurried.download("http://slow.example/").await), Exceeded::Time);
    });
}

#[test]
fn the_middleware_holds_whatever_client_is_beneath() {
    in_private_network(async {
        let server = Server::start(site);
        // This one would use the environment's proxy, and follow redirects itself.
        let beneath = reqwest::Client::builder().tls_backend_preconfigured(trusting(None));
        let stack = reqwest_middleware::ClientBuilder::new(beneath.build().unwrap())
            .with(client("a.example", Limits::default()))
            .build();

        let response = stack.get("http://a.example/").send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), "the end");
        let error = stack.get("http://a.example/go/302/127.0.0.1").send().await.unwrap_err();
        let reqwest_middleware::Error::Middleware(error) = error else { panic!("{error}") };
        assert_eq!(denial::<()>(Err(error.downcast().unwrap())), Reason::Loopback);
        assert_eq!(server.seen().iter().map(|seen| seen.address).collect::<Vec<_>>(), [PUBLIC; 2]);
    });
}

#[allow(deprecated)]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn trusting(root: Option<rustls::pki_types::CertificateDer<'static>>) -> rustls::ClientConfig {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(root);
    let config = rustls::ClientConfig::builder_with_provider(ring());
    config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
}

#[test]
fn tls_is_verified_against_the_name() {
    in_private_network(async {
        let identity = rcgen::generate_simple_self_signed(["a.example".to_owned()]).unwrap();
        let certificate = identity.cert.der().clone();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let config = rustls::ServerConfig::builder_with_provider(ring());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![certificate.clone()], key).unwrap());
        let listener = TcpListener::bind((PUBLIC, 443)).unwrap();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let session = rustls::ServerConnection::new(config.clone()).unwrap();
                let mut stream = rustls::StreamOwned::new(session, socket);
                if !read_request(&mut stream).is_empty() {
                    reply(&mut stream, "200 OK\r\ncontent-length: 6", b"sealed").unwrap();
                }
            }
        });
        let checker = checker(allowing("a.example, b.example"));
        let ours =
            Client::with_tls(checker.clone(), Limits::default(), trusting(Some(certificate)));
        let (ours, system) = (ours.unwrap(), Client::new(checker, Limits::default()).unwrap());

        assert_eq!(ours.download("https://a.example/").await.unwrap(), b"sealed");
        assert!(matches!(ours.get("https://b.example/").await, Err(Error::Http(_))));
        assert!(matches!(system.get("https://a.example/").await, Err(Error::Http(_))));
    });
}
