//! Ways round that take several odd system calls in a row, which Python makes short.

use egress_tests::{Lab, User, plan::*};

#[test]
fn a_file_given_for_reading_cannot_be_opened_again_for_writing() {
    let lab = Lab::with_dns_only();
    let script =
        "echo kept > notes; $WRAP sh -c 'cat; echo lost > /proc/self/fd/0' < notes; cat notes";
    let run = |wrapper| lab.bare(["sh", "-c", script]).env("WRAP", wrapper).run().stdout;
    assert_eq!(run(""), "kept\nlost\n");
    assert_eq!(run("egress-run --write /var/tmp --"), "kept\nkept\n");
}

#[test]
fn root_cannot_give_orders_through_a_services_pipe() {
    let lab = Lab::with_dns_only();
    let script = "mkfifo /run/orders; exec 3<>/run/orders; $WRAP sh -c 'echo obey > /run/orders' 3>&-; echo end >&3; head -n1 <&3; rm /run/orders";
    let run = |wrapper| lab.bare(["sh", "-c", script]).env("WRAP", wrapper).run().stdout;
    assert_eq!(run(""), "obey\n");
    assert_eq!(run("egress-run --"), "end\n");
}

const ABORT_FROM_ANOTHER_NAMESPACE: &str = "
import ctypes, fcntl, socket, struct
assert ctypes.CDLL(None).unshare(0x10000000 | 0x40000000) == 0
s = socket.socket()
fcntl.ioctl(s, 0x8914, struct.pack('16sH14x', b'lo', 1))
s.bind(('127.0.0.1', 5432))
s.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, bytes([1, 1, 1, 1]))
s.setblocking(False)
s.connect_ex(('127.0.0.1', 9))
";

#[test]
fn an_abort_never_hits_a_listener_outside() {
    let lab = Lab::new();
    let job =
        lab.guarded(["--allow", "localhost:9"], ["python3", "-c", ABORT_FROM_ANOTHER_NAMESPACE]);
    job.user(User::Ordinary).run().assert_success().assert_denied("protocol");
    lab.bare(["probe"]).probe().expect("echo 127.0.0.1:5432", "ok");
}

const UDP_TO_A_SHARED_PORT: &str = "
import socket
def udp():
    s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    s.settimeout(30)
    return s
server, client = udp(), udp()
server.bind(('127.0.0.1', 5353))
client.connect(('127.0.0.1', 5353))
client.send(b'ping')
server.sendto(b'pong', server.recvfrom(9)[1])
print(client.recv(9).decode(), flush=True)
server.close()
client.send(b'leak')
";

#[test]
fn under_self_udp_is_answered_inside_and_never_reaches_a_service_on_the_same_port() {
    use nix::sys::socket::{
        AddressFamily, SockFlag, SockType, SockaddrIn, bind, setsockopt, socket, sockopt,
    };
    use std::os::fd::AsRawFd;

    let lab = Lab::with_dns_only();
    let service = std::net::UdpSocket::from(lab.on_host(|| {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let service = socket(AddressFamily::Inet, SockType::Datagram, flags, None).unwrap();
        setsockopt(&service, sockopt::ReuseAddr, &true).unwrap();
        bind(service.as_raw_fd(), &SockaddrIn::new(0, 0, 0, 0, 5353)).unwrap();
        service
    }));
    let command = ["python3", "-c", UDP_TO_A_SHARED_PORT];
    lab.bare(command).run().assert_success();
    assert_eq!(service.recv(&mut [0; 9]).unwrap(), 4);

    lab.guarded(["--allow", "@self"], command)
        .run()
        .assert_stdout_has("pong")
        .assert_denied("loopback");
    assert!(service.recv(&mut [0; 9]).is_err());
}

#[test]
fn plain_http_falls_back_to_the_names_next_address() {
    let lab = Lab::new();
    lab.bare(["ip", "route", "add", "unreachable", UNLISTED_V4]).run().assert_success();
    lab.write("/etc/hosts", format!("{UNLISTED_V4} two.example\n{LISTED_V4} two.example\n"));
    let first = format!("two.example:80:{UNLISTED_V4}");
    let fetch = ["curl", "-sSf", "--resolve", &first, "http://two.example/"];
    lab.guarded(["--allow", "two.example"], fetch)
        .run()
        .assert_stdout_has("hello from two.example");
}
