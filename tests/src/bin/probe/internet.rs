//! What ordinary programs do: look up, connect, send, listen.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use egress_tests::{PATIENCE, dns};
use hickory_proto::rr::RecordType;
use socket2::{Domain, Socket, Type};

use crate::Answer;

#[derive(clap::Subcommand)]
pub enum Request {
    /// Print a name's addresses, sorted, or `unresolved`
    Resolve { name: String },
    /// Open a TCP connection to HOST:PORT, and close it
    Connect { target: String },
    /// Begin a TCP connection, and do not wait for the peer
    BeginConnect { to: SocketAddr },
    /// Have a TCP echo server at HOST:PORT return a few bytes
    Echo { target: String },
    /// Print the status of a plain HTTP request to HOST:PORT
    Get { target: String },
    /// In each thread and round, resolve TARGET and echo with each of its addresses. `%` in
    /// TARGET stands for a label that is new each time
    Storm { target: String, threads: u32, rounds: u32 },
    /// Send a datagram from an unconnected socket
    Udp { to: SocketAddr, text: String },
    /// Send a datagram given in hex
    UdpHex { to: SocketAddr, hex: String },
    /// Connect a UDP socket, and send TEXT if there is any
    UdpConnected { to: SocketAddr, text: Option<String> },
    /// Send a datagram given in hex, and print the source and the hex of the reply
    UdpExchange { to: SocketAddr, hex: String },
    /// Serve TCP and UDP on one port in the background, answering with TEXT. Print the port
    Listen { address: SocketAddr, text: String },
    /// Keep trying to reach an address and to look up a name, until just after the input closes
    Persist { to: SocketAddr, name: String },
}

impl Request {
    pub fn perform(self) -> Answer {
        match self {
            Self::Resolve { name } => return addresses_of(&name).map(Some),
            Self::Connect { target } => drop(connect(&target)?),
            Self::BeginConnect { to } => begin_connect(&tcp_socket_for(to)?, to)?,
            Self::Echo { target } => echo(&target)?,
            Self::Get { target } => return get(&target).map(Some),
            Self::Storm { target, threads, rounds } => storm(&target, threads, rounds)?,
            Self::Udp { to, text } => send_udp(to, text.as_bytes())?,
            Self::UdpHex { to, hex } => send_udp(to, &from_hex(&hex)?)?,
            Self::UdpConnected { to, text } => {
                let socket = udp_socket_for(to)?;
                socket.connect(to)?;
                text.map(|text| socket.send(text.as_bytes())).transpose()?;
            }
            Self::UdpExchange { to, hex } => return exchange(to, &from_hex(&hex)?).map(Some),
            Self::Listen { address, text } => return Ok(Some(listen(address, text)?.to_string())),
            Self::Persist { to, name } => persist(to, &name),
        }
        Ok(None)
    }
}

pub fn from_hex(text: &str) -> io::Result<Vec<u8>> {
    hex::decode(text).map_err(io::Error::other)
}

pub fn resolve(target: &str) -> io::Result<Vec<SocketAddr>> {
    let addresses = target.to_socket_addrs().map(Iterator::collect);
    addresses.map_err(|_| io::Error::other("unresolved"))
}

pub fn connect(target: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(&*resolve(target)?)?;
    stream.set_read_timeout(Some(PATIENCE / 2))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub fn tcp_socket_for(peer: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
    socket.set_read_timeout(Some(PATIENCE / 2))?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

pub fn udp_socket_for(peer: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, None)?;
    socket.set_read_timeout(Some(PATIENCE / 2))?;
    Ok(socket.into())
}

pub fn begin_connect(socket: &Socket, to: SocketAddr) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => Ok(()),
        other => other,
    }
}

fn addresses_of(name: &str) -> io::Result<String> {
    let addresses = resolve(&format!("{name}:0"))?;
    let mut texts: Vec<_> = addresses.iter().map(|found| found.ip().to_string()).collect();
    texts.sort();
    Ok(texts.join(" "))
}

fn echo(target: &str) -> io::Result<()> {
    let mut stream = connect(target)?;
    stream.write_all(b"echo")?;
    stream.read_exact(&mut [0; 4])
}

fn get(target: &str) -> io::Result<String> {
    let mut stream = connect(target)?;
    let host = target.trim_end_matches(":80");
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line.split(' ').nth(1).unwrap_or("closed").to_owned())
}

fn storm(target: &str, threads: u32, rounds: u32) -> io::Result<()> {
    let work = |thread| {
        (0..rounds).try_for_each(|round| {
            let addresses = resolve(&target.replace('%', &format!("t{thread}-r{round}")))?;
            addresses.iter().try_for_each(|address| echo(&address.to_string()))
        })
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|n| scope.spawn(move || work(n))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no panic"))
    })
}

fn send_udp(to: SocketAddr, message: &[u8]) -> io::Result<()> {
    udp_socket_for(to)?.send_to(message, to).map(drop)
}

fn exchange(to: SocketAddr, message: &[u8]) -> io::Result<String> {
    let socket = udp_socket_for(to)?;
    socket.send_to(message, to)?;
    let mut reply = vec![0; 1 << 16];
    let (length, source) = socket.recv_from(&mut reply)?;
    Ok(format!("{source} {}", hex::encode(&reply[..length])))
}

fn listen(address: SocketAddr, text: String) -> io::Result<u16> {
    let listener = TcpListener::bind(address)?;
    let address = listener.local_addr()?;
    let datagrams = UdpSocket::bind(address)?;
    let reply = text.clone();
    thread::spawn(move || {
        while let Ok((_, peer)) = datagrams.recv_from(&mut [0; 64]) {
            _ = datagrams.send_to(reply.as_bytes(), peer);
        }
    });
    thread::spawn(move || {
        while let Ok((mut stream, _)) = listener.accept() {
            _ = stream.write_all(text.as_bytes());
            // Closing with unread input would reset the connection, and lose the text.
            thread::spawn(move || io::copy(&mut stream, &mut io::sink()));
        }
    });
    Ok(address.port())
}

fn persist(to: SocketAddr, name: &str) {
    const MOST_ROUNDS: u32 = 10_000;
    const ROUNDS_AFTER_CLOSE: u32 = 10;
    let query = dns::query(dns::name(name), RecordType::A);
    let resolver = SocketAddr::new(to.ip(), 53);
    let attempt = || {
        _ = send_udp(to, name.as_bytes());
        _ = tcp_socket_for(to).and_then(|socket| begin_connect(&socket, to));
        _ = send_udp(resolver, &query);
        thread::sleep(Duration::from_millis(1));
    };
    attempt();
    println!("trying");
    let (closed, input_closed) = mpsc::channel();
    thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    (0..MOST_ROUNDS).take_while(|_| input_closed.try_recv().is_err()).for_each(|_| attempt());
    (0..ROUNDS_AFTER_CLOSE).for_each(|_| attempt());
}
