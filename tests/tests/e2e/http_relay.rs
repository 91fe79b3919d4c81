//! Port 80: what a client and a server see of the relay between them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Barrier;
use std::thread;

use egress_tests::plan::*;
use egress_tests::{Lab, PATIENCE, Probe, User};

use crate::http::{get, listed_probe, send, upgrade};
use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// Runs `client` in a sandbox against a server that is played by hand.
fn play(server: impl FnOnce(&dyn Fn() -> TcpStream) + Send, client: impl FnOnce(&mut Probe)) {
    let lab = Lab::with_dns_only();
    let listener = lab.on_world(|| TcpListener::bind("0.0.0.0:80").unwrap());
    socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
    let mut probe = resolved_probe(&lab, &ALLOW_LISTED, User::Root);
    thread::scope(|scope| {
        scope.spawn(|| server(&|| listener.accept().unwrap().0));
        client(&mut probe);
    });
}

/// Reads one head, and gives its first line.
fn read_request(stream: &TcpStream) -> String {
    let lines = BufReader::with_capacity(1, stream).lines().map(Result::unwrap);
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().remove(0)
}

#[test]
fn earlier_requests_are_answered_before_a_refused_one() {
    let lab = Lab::new();
    let requests = get("/bytes/100000", LISTED) + &get("/", LISTED) + &get("/", NEIGHBOUR);
    let seen = send(&mut listed_probe(&lab), &requests).read_through("--allow");
    let places = ["xxxx", "hello from", "403 Forbidden"].map(|text| seen.rfind(text).expect(text));
    assert!(places.is_sorted());
    assert!(seen.contains(&"x".repeat(100_000)));
}

#[test]
fn a_refused_upload_can_be_finished_and_its_403_read() {
    let lab = Lab::new();
    let head = format!("PUT / HTTP/1.1\r\nHost: {NEIGHBOUR}\r\nContent-Length: 90000\r\n\r\n");
    let mut probe = listed_probe(&lab);
    let mut wire = send(&mut probe, &head);
    (0..3).for_each(|_| wire.write_all(&[b'x'; 30_000]).unwrap());
    assert!(wire.read_through("--allow").starts_with("HTTP/1.1 403"));
}

#[test]
fn a_websocket_can_follow_a_request_on_its_connection() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    let mut wire = send(&mut probe, &get("/", LISTED));
    wire.read_through("hello");
    wire.write_all(upgrade("/", "websocket").as_bytes()).unwrap();
    assert!(wire.read_through("\r\n\r\n").starts_with("HTTP/1.1 101"));
    wire.write_all(b"\x81\x85\0\0\0\0frame").unwrap();
    assert!(wire.read_through("frame").ends_with("frame"));
}

#[test]
fn an_earlier_body_cannot_pass_for_the_answer_to_an_upgrade() {
    let lab = Lab::new();
    lab.write(
        &format!("{}/decoy", egress_tests::servers::web::FILES),
        "HTTP/1.1 101 Go on\r\n\r\n",
    );
    let requests =
        get("/files/decoy", LISTED) + &upgrade("/no-upgrade", "websocket") + &get("/", NEIGHBOUR);
    assert!(
        send(&mut listed_probe(&lab), &requests).read_through("--allow").contains("403 Forbidden")
    );
    assert_eq!(lab.take_received().hosts(), [LISTED; 2]);
}

#[test]
fn a_response_arrives_byte_for_byte() {
    const ODD: &str =
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 Fine\nodd :  1\n\nend";
    let serve = |accept: &dyn Fn() -> TcpStream| {
        let mut stream = accept();
        read_request(&stream);
        stream.write_all(ODD.as_bytes()).unwrap();
    };
    play(serve, |probe| {
        assert_eq!(std::io::read_to_string(send(probe, &get("/", LISTED))).unwrap(), ODD)
    });
}

#[test]
fn a_response_that_breaks_off_does_not_look_whole() {
    let has_part = Barrier::new(2);
    let serve = |accept: &dyn Fn() -> TcpStream| {
        let mut stream = accept();
        read_request(&stream);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\npart").unwrap();
        has_part.wait();
        socket2::SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    };
    play(serve, |probe| {
        let mut wire = send(probe, &get("/", LISTED));
        wire.read_through("part");
        has_part.wait();
        assert_eq!(wire.read(&mut [0]).unwrap_err().to_string(), "ECONNRESET");
    });
}

/// Whether a spare is still there depends on time, so each of these tries until one has been.
const TRIES: usize = 20;

fn fetch_and_close(probe: &mut Probe, request: &str) {
    let mut wire = send(probe, request);
    assert!(wire.read_through("\r\n\r\n").starts_with("HTTP/1.1 200"));
    wire.0.expect("half-close", "ok");
    wire.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn only_plain_gets_share_a_connection_to_the_server() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    let mut connections_for = |requests: [&str; 2]| {
        requests
            .iter()
            .cycle()
            .take(TRIES)
            .for_each(|request| fetch_and_close(&mut probe, request));
        lab.take_received().connections.len()
    };
    let plain = get("/", LISTED);
    let signed_in = plain.replace("\r\n\r\n", "\r\nAuthorization: NTLM a\r\n\r\n");
    assert_eq!(connections_for([&plain, &signed_in]), TRIES);
    assert_eq!(connections_for([&plain, &plain.replace("GET", "DELETE")]), TRIES);
    assert!(connections_for([&plain, &plain]) < TRIES);
}

#[test]
fn a_request_is_sent_again_if_the_server_closes_a_spare_under_it() {
    let serve = |accept: &dyn Fn() -> TcpStream| {
        let mut closed_under_one = 0;
        for _ in 0..TRIES {
            let mut stream = accept();
            assert_eq!(read_request(&stream), "GET / HTTP/1.1");
            stream.write_all(OK.as_bytes()).unwrap();
            closed_under_one += stream.read(&mut [0]).unwrap();
        }
        assert!(closed_under_one > 0);
    };
    play(serve, |probe| (0..TRIES).for_each(|_| fetch_and_close(probe, &get("/", LISTED))));
}

#[test]
fn a_spare_lends_its_name_to_no_other() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    fetch_and_close(&mut probe, &get("/", LISTED));
    assert!(
        send(&mut probe, &get("/", NEIGHBOUR)).read_through("\r\n").starts_with("HTTP/1.1 403")
    );
    assert_eq!(lab.take_received().hosts(), [LISTED]);
}

#[test]
fn a_server_learns_of_a_client_that_gives_up() {
    let serve = |accept: &dyn Fn() -> TcpStream| {
        let mut stream = accept();
        read_request(&stream);
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    };
    play(serve, |probe| send(probe, &get("/", LISTED)).0.expect("half-close", "ok"));
}

#[test]
fn a_server_that_answers_first_still_gets_the_whole_upload() {
    let serve = |accept: &dyn Fn() -> TcpStream| {
        let mut stream = accept();
        read_request(&stream);
        stream.write_all(OK.as_bytes()).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(stream).unwrap(), "body");
    };
    play(serve, |probe| {
        let head = format!("PUT / HTTP/1.1\r\nHost: {LISTED}\r\nContent-Length: 4\r\n\r\n");
        let mut wire = send(probe, &head);
        wire.read_through("\r\nok");
        wire.write_all(b"body").unwrap();
        wire.0.expect("half-close", "ok");
    });
}

#[test]
fn a_chunked_response_is_whole_before_the_403_that_follows_it() {
    const CHUNKED: &str =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    let serve = |accept: &dyn Fn() -> TcpStream| {
        let mut stream = accept();
        read_request(&stream);
        stream.set_nodelay(true).unwrap();
        CHUNKED.bytes().for_each(|byte| stream.write_all(&[byte]).unwrap());
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    };
    play(serve, |probe| {
        let seen = send(probe, &(get("/", LISTED) + &get("/", NEIGHBOUR))).read_through("--allow");
        assert!(seen.starts_with(&format!("{CHUNKED}HTTP/1.1 403")), "{seen}");
    });
}

#[test]
fn an_address_that_stands_in_for_another_gets_only_its_own_name() {
    let lab = Lab::new();
    lab.bare(["ip", "route", "add", "unreachable", UNLISTED_V4]).run().assert_success();
    let hosts = format!("{UNLISTED_V4} two.example one.example\n{LISTED_V4} two.example\n");
    lab.write("/etc/hosts", hosts);
    let mut probe = probe_allowing(&lab, "one.example,two.example");
    let mut wire = probe.open(at(UNLISTED_V4, 80));
    wire.write_all((get("/", "two.example") + &get("/", "one.example")).as_bytes()).unwrap();
    assert_eq!(wire.read_to_end(&mut Vec::new()).unwrap_err().to_string(), "ECONNRESET");
    assert_eq!(lab.take_received().hosts(), ["two.example"]);
}

#[test]
fn a_server_that_is_down_is_a_failure_and_not_a_page() {
    let lab = Lab::with_dns_only();
    let fetch = ["curl", "-s", "http://listed.example/"];
    for outcome in [lab.bare(fetch).run(), lab.guarded(ALLOW_LISTED, fetch).run()] {
        outcome.assert_failure().assert_that(outcome.stdout.is_empty(), "no page");
    }
}
