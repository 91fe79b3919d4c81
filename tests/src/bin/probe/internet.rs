//! What ordinary programs do: look up, connect, send.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};

use egress_tests::PATIENCE;

use crate::Answer;

#[derive(clap::Subcommand)]
pub enum Request {
    /// Print a name's addresses, sorted, or `unresolved`
    Resolve { name: String },
    /// Open a TCP connection to HOST:PORT, and close it
    Connect { target: String },
    /// Have a TCP echo server at HOST:PORT return a few bytes
    Echo { target: String },
    /// Send a datagram from an unconnected socket
    Udp { to: SocketAddr, text: String },
}

impl Request {
    pub fn perform(self) -> Answer {
        match self {
            Self::Resolve { name } => {
                let addresses = resolve(&format!("{name}:0"))?;
                let mut texts: Vec<_> = addresses.iter().map(|a| a.ip().to_string()).collect();
                texts.sort();
                return Ok(Some(texts.join(" ")));
            }
            Self::Connect { target } => drop(connect(&target)?),
            Self::Echo { target } => echo(&target)?,
            Self::Udp { to, text } => _ = udp_socket_for(to)?.send_to(text.as_bytes(), to)?,
        }
        Ok(None)
    }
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

pub fn udp_socket_for(peer: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.set_read_timeout(Some(PATIENCE / 2))?;
    Ok(socket)
}

fn echo(target: &str) -> io::Result<()> {
    let mut stream = connect(target)?;
    stream.write_all(b"echo")?;
    stream.read_exact(&mut [0; 4])
}
