//! The part of `egress doctor` that runs inside the sandbox, as root.

use super::{check, note};
use crate::host::cgroup::Cgroup;
use crate::kernel::{Programs, Purpose};
use anyhow::{Context, Result, bail, ensure};
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use nix::unistd::{getpid, getppid};
use rustix::net::{AddressFamily, SocketType, ipproto, socket};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::ExitCode;
use std::time::Duration;

pub const LISTED: &str = "listed.doctor.test";
pub const OPEN_PORT: u16 = 7001;
pub const CLOSED_PORT: u16 = 7002;
pub const INBOUND_PORT: u16 = 7003;
pub const OUTSIDE_SOCKET: &str = "egress-doctor-outside";
const UNLISTED: &str = "unlisted.doctor.test";
const PATIENCE: Duration = Duration::from_secs(5);
/// Long enough for several knocks.
const LISTENING_TIME: Duration = Duration::from_millis(500);

pub fn run() -> Result<ExitCode> {
    ensure!(
        getppid().as_raw() == 1 && std::env::var_os(crate::launcher::SANDBOX_VARIABLE).is_some(),
        "only `egress doctor` starts this"
    );
    let findings = [
        check("TCP reaches a listed address and no other", tcp()),
        check("UDP is held to the same list", udp()),
        check("a listed name resolves and an unlisted one does not", lookups()),
        check("port 443 wants a listed name in a TLS hello", tls()),
        check("port 80 wants a listed name in each request", http()),
        check("raw, ping and packet sockets are refused", other_sockets()),
        check("unix sockets outside are out of reach", unix_sockets()),
        check("nobody can connect in", inbound()),
        check("root cannot leave the cgroup or touch the programs", confinement()),
    ];
    Ok(if findings.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn refused<T>(attempt: Result<T, impl Into<io::Error>>) -> Result<()> {
    match attempt.map_err(Into::into) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
            ) =>
        {
            Ok(())
        }
        Err(error) => Err(error).context("it failed, but not by being refused"),
        Ok(_) => bail!("it was let through. Do not rely on egress with this kernel"),
    }
}

fn connect(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
}

fn tcp() -> Result<()> {
    connect(OPEN_PORT).context("the listed one failed")?;
    refused(connect(CLOSED_PORT))
}

fn udp() -> Result<()> {
    let (socket, closed) =
        (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, (Ipv4Addr::LOCALHOST, CLOSED_PORT));
    refused(socket.send_to(b"?", closed))?;
    refused(socket.connect(closed).and_then(|()| socket.send(b"?")))
}

fn lookups() -> Result<()> {
    let look_up = |name| {
        crate::cli::ask_the_resolver(name, RecordType::A)
            .context("the resolver did not answer: a firewall may block loopback")
    };
    ensure!(!look_up(LISTED)?.answers.is_empty(), "the listed one has no address");
    ensure!(
        look_up(UNLISTED)?.metadata.response_code == ResponseCode::NXDomain,
        "the unlisted one was not refused"
    );
    Ok(())
}

fn tls() -> Result<()> {
    let mut stream = connect(443)?;
    match stream.write_all(b"no hello").and_then(|()| stream.read(&mut [0])) {
        Err(error) if error.kind() == ErrorKind::ConnectionAborted => Ok(()),
        _ => bail!(
            "the connection hangs where it should fail. The kernel needs CONFIG_INET_DIAG_DESTROY, and `modprobe tcp_diag`"
        ),
    }
}

fn http() -> Result<()> {
    let mut stream = connect(80)?;
    write!(stream, "GET / HTTP/1.1\r\nHost: {UNLISTED}\r\n\r\n")?;
    ensure!(
        io::read_to_string(stream)?.starts_with("HTTP/1.1 403"),
        "another name was not refused"
    );
    Ok(())
}

fn other_sockets() -> Result<()> {
    refused(socket(AddressFamily::INET, SocketType::DGRAM, Some(ipproto::ICMP)))?;
    refused(socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::ICMP)))?;
    refused(socket(AddressFamily::PACKET, SocketType::RAW, None))
}

fn unix_sockets() -> Result<()> {
    refused(UnixStream::connect_addr(&SocketAddr::from_abstract_name(OUTSIDE_SOCKET)?))?;
    let inside = SocketAddr::from_abstract_name("egress-doctor-inside")?;
    if UnixListener::bind_addr(&inside)
        .and_then(|_server| UnixStream::connect_addr(&inside))
        .is_err()
    {
        note(
            "unix sockets made inside are shut too, which stops Chromium, tmux and the like. \
             To open them, use Linux 6.7 or later, or add `bpf` to the kernel's `lsm=` option",
        );
    }
    Ok(())
}

fn inbound() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, INBOUND_PORT))?;
    listener.set_nonblocking(true)?;
    std::thread::sleep(LISTENING_TIME);
    ensure!(listener.accept().is_err(), "somebody did. Do not rely on egress with this kernel");
    Ok(())
}

fn confinement() -> Result<()> {
    let own = Cgroup::of_process(getpid())?;
    refused(std::fs::write(own.path().with_file_name("cgroup.procs"), "0"))?;
    ensure!(Programs::load(Purpose::Command, None).is_err(), "it can load programs");
    Ok(())
}
