//! Connects to the address that the kernel approved, or failing that to another of the same name.

use crate::supervisor::callers::socket_address;
use egress_common::maps::Endpoint;
use futures_util::future::{self, FutureExt, select_ok};
use std::io;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(500);

/// The program's own `connect` has succeeded, so it will not try the name's other addresses.
pub async fn connect(
    asked: Endpoint,
    others: impl FnOnce() -> Vec<Endpoint>,
) -> io::Result<TcpStream> {
    let connect = |remote| TcpStream::connect(socket_address(remote)).boxed_local();
    let mut first = connect(asked);
    let stream = match timeout(NEXT_ADDRESS_DELAY, &mut first).await {
        Ok(Ok(stream)) => stream,
        tried => {
            let first = tried.map_or(first, |failed| future::ready(failed).boxed_local());
            select_ok(others().into_iter().map(connect).chain([first])).await?.0
        }
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}
