//! The asking side of a keeper's link and of a sandbox's control socket.

use super::protocol::{FromKeeper, Reply, Request, Spec, Status, ToKeeper};
use crate::host::channel::Channel;
use crate::policy::PolicyText;
use crate::registry;
use crate::text::Printable;
use anyhow::{Context, Result, bail};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const STATUS_PATIENCE: Duration = Duration::from_secs(3);
/// A reload of the largest policy takes some seconds.
const CHANGE_PATIENCE: Duration = Duration::from_secs(120);

/// Asks for a sandbox. `outputs` are the log and the feed, as far as `spec` has them.
pub fn start(
    link: &mut Channel,
    spec: Spec,
    policy: PolicyText,
    outputs: &[BorrowedFd],
) -> Result<FromKeeper> {
    let sent = link.send_with(&ToKeeper::Start(Box::new(spec), Box::new(policy)), outputs);
    // A keeper that has refused and gone has said why.
    hear(link).and_then(|heard| sent.map(|()| heard))
}

/// The keeper's next message, with a failure as an error.
pub fn hear(link: &mut Channel) -> Result<FromKeeper> {
    match link.receive()? {
        Some(FromKeeper::Failed(why)) => bail!("{}", Printable(why)),
        Some(message) => Ok(message),
        None => bail!("the supervisor ended unexpectedly"),
    }
}

/// Sends one request, and gives the reply and the connection.
pub fn request(id: &str, request: &Request) -> Result<(Reply, Channel)> {
    let stream =
        connect_at_once(&registry::control_socket(id)).map_err(|error| match error.kind() {
            std::io::ErrorKind::PermissionDenied => {
                anyhow::anyhow!("sandbox {id} belongs to another user")
            }
            _ => anyhow::anyhow!("sandbox {id} has no supervisor: {error}"),
        })?;
    let mut control = Channel::from(stream);
    let is_quick =
        matches!(request, Request::Status | Request::Pending | Request::RefusedSocket { .. });
    control.set_timeout(Some(if is_quick { STATUS_PATIENCE } else { CHANGE_PATIENCE }))?;
    let sent = control.send(request);
    match control.receive().with_context(|| format!("sandbox {id} did not answer"))? {
        Some(Reply::Failed(why)) => bail!("{}", Printable(why)),
        Some(reply) => Ok((reply, control)),
        None => sent.and_then(|()| bail!("sandbox {id} ended before it answered")),
    }
}

/// A user can stop their worker and fill its backlog, which must not hold up root.
fn connect_at_once(path: &Path) -> std::io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false).map(|()| stream)
}

pub fn status(id: &str) -> Result<Status> {
    match request(id, &Request::Status)?.0 {
        // A user's worker runs as that user, so root takes these two from the registry instead.
        Reply::Status(status) => Ok(Status {
            id: id.to_owned(),
            owner: registry::owner(id).unwrap_or(status.owner),
            ..*status
        }),
        other => bail!("unexpected reply {other:?}"),
    }
}

/// Asks many at once, so that those which hang cost one wait between them and not one each.
pub fn statuses(ids: &[String]) -> Vec<Result<Status>> {
    const AT_ONCE: usize = 64;
    let ask = |some: &[String]| {
        std::thread::scope(|scope| {
            let asking: Vec<_> = some.iter().map(|id| scope.spawn(|| status(id))).collect();
            asking.into_iter().filter_map(|asked| asked.join().ok()).collect::<Vec<_>>()
        })
    };
    ids.chunks(AT_ONCE).flat_map(ask).collect()
}

/// The ids of the sandboxes that this user may control.
pub fn reachable() -> Vec<String> {
    let me = nix::unistd::geteuid();
    let mut ids = registry::ids();
    ids.retain(|id| registry::owner(id).is_some_and(|owner| me.is_root() || owner == me.as_raw()));
    ids
}
