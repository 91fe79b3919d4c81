//! A private network with a mock web server, so that the examples and the client's tests send
//! nothing anywhere else.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

/// Looks public, but in the private network it is routed to the mock server.
pub const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(93, 184, 216, 34));
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

const INSIDE: &str = "EGRESS_PRIVATE_NETWORK";
const SET_UP: &str = r#"PATH="$PATH:/usr/sbin:/sbin" && ip link set lo up &&
    ip route add local 93.184.216.0/24 dev lo && ip address add 93.184.217.1/32 dev lo &&
    exec "$0" "$@""#;

/// Runs this program again in a network namespace of its own, and `work` there. Under the test
/// harness, only the calling test is run.
pub fn in_private_network(work: impl Future<Output = ()>) {
    if env::var_os(INSIDE).is_some() {
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().nth(1).is_none(), "the network has a way out");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        return runtime.block_on(work);
    }
    let thread = thread::current();
    let test = thread.name().filter(|name| *name != "main");
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c", SET_UP])
        .arg(env::current_exe().unwrap())
        .args(test.map(|test| ["--exact", test]).into_iter().flatten())
        .env(INSIDE, "1")
        // A guarded client must ignore these.
        .envs(["http_proxy", "https_proxy", "all_proxy"].map(|name| (name, "http://127.0.0.1:80")))
        .env_remove("no_proxy")
        .env_remove("NO_PROXY")
        .output()
        .expect("run unshare, from util-linux");
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(test.is_none() || stdout.contains("1 passed"));
}

/// A request as the server saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The address that the client connected to.
    pub address: IpAddr,
    /// The whole request, in lower case.
    pub text: String,
}

/// Listens on port 80 of every address.
pub struct Server(Arc<Mutex<Vec<Seen>>>);

impl Server {
    /// `respond` is given the path and the connection.
    pub fn start(respond: fn(&str, &mut dyn Write) -> io::Result<()>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 80)).unwrap();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let journal = Arc::clone(&seen);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (address, text) = (stream.local_addr().unwrap().ip(), read_request(&stream));
                journal.lock().unwrap().push(Seen { address, text: text.clone() });
                // A client that hangs up early is what some examples show.
                thread::spawn(move || respond(text.split(' ').nth(1).unwrap_or(""), &mut stream));
            }
        });
        Self(seen)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.0.lock().unwrap().clone()
    }
}

pub fn read_request(stream: impl Read) -> String {
    let (mut reader, mut text) = (BufReader::new(stream), String::new());
    while !text.ends_with("\r\n\r\n") && reader.read_line(&mut text).is_ok_and(|read| read > 0) {}
    text.make_ascii_lowercase();
    let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut text).unwrap();
    text
}

/// `head` is a status and any headers. The body ends when the connection does.
pub fn reply(stream: &mut dyn Write, head: &str, body: &[u8]) -> io::Result<()> {
    write!(stream, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n")?;
    stream.write_all(body)
}
