//! Unix sockets. An address is a path, or `@name` for an abstract one.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::Answer;

#[derive(clap::Subcommand)]
pub enum Request {
    /// Serve in the background, to any user, answering each connection with TEXT
    #[command(name = "unix-listen")]
    Listen { address: String, text: String },
    /// Connect, and print what the server says
    #[command(name = "unix-connect")]
    Connect { address: String },
    /// Send each of LINES, and print all that the server says, on one line
    #[command(name = "unix-say")]
    Say { address: String, lines: Vec<String> },
    /// Connect, and keep the connection for as long as the probe runs
    #[command(name = "unix-hold")]
    Hold { address: String },
    /// Send a datagram
    #[command(name = "unix-send")]
    Send {
        address: String,
        text: String,
        /// Send from one end of a socket pair
        #[arg(long)]
        from_pair: bool,
    },
    /// Pass a byte through a pair of stream sockets
    #[command(name = "unix-pair")]
    Pair,
}

impl Request {
    pub fn perform(self) -> Answer {
        match self {
            Self::Listen { address, text } => listen(&address, text)?,
            Self::Connect { address } => return io::read_to_string(connect(&address)?).map(Some),
            Self::Say { address, lines } => return say(connect(&address)?, &lines).map(Some),
            Self::Hold { address } => std::mem::forget(connect(&address)?),
            Self::Send { address, text, from_pair } => {
                let socket = if from_pair {
                    Socket::pair(Domain::UNIX, Type::DGRAM, None)?.0
                } else {
                    Socket::new(Domain::UNIX, Type::DGRAM, None)?
                };
                socket.send_to(text.as_bytes(), &parse(&address)?)?;
            }
            Self::Pair => {
                let (mut one, mut other) = Socket::pair(Domain::UNIX, Type::STREAM, None)?;
                one.write_all(b"x")?;
                other.read_exact(&mut [0])?;
            }
        }
        Ok(None)
    }
}

fn parse(address: &str) -> io::Result<SockAddr> {
    match address.strip_prefix('@') {
        Some(name) => SockAddr::unix(format!("\0{name}")),
        None => SockAddr::unix(address),
    }
}

fn connect(address: &str) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.connect(&parse(address)?)?;
    Ok(socket)
}

fn say(mut socket: Socket, lines: &[String]) -> io::Result<String> {
    // A server may refuse and hang up before it has read everything. Its answer is still wanted.
    _ = socket.write_all((lines.join("\n") + "\n").as_bytes());
    socket.shutdown(Shutdown::Write)?;
    let mut said = Vec::new();
    _ = socket.read_to_end(&mut said);
    Ok(String::from_utf8_lossy(&said).replace('\n', " "))
}

fn listen(address: &str, text: String) -> io::Result<()> {
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    let address = parse(address)?;
    if let Some(folder) = address.as_pathname().and_then(|path| path.parent()) {
        std::fs::create_dir_all(folder)?;
    }
    listener.bind(&address)?;
    listener.listen(16)?;
    if let Some(path) = address.as_pathname() {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    }
    thread::spawn(move || {
        while let Ok((mut stream, _)) = listener.accept() {
            _ = stream.write_all(text.as_bytes());
        }
    });
    Ok(())
}
