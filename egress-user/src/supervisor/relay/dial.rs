//! Connects to the address that the kernel approved, or failing that to another of the same name.

use super::admission::Admission;
use crate::supervisor::callers::socket_address;
use futures_util::future::{self, FutureExt, TryFutureExt, select_ok};
use std::io;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(500);

/// The program's own `connect` has succeeded, so it will not try the name's other addresses.
pub async fn connect(admission: &Admission<'_>) -> io::Result<TcpStream> {
    let connect = |remote| {
        TcpStream::connect(socket_address(remote))
            .map_ok(move |stream| (remote, stream))
            .boxed_local()
    };
    let asked = admission.caller.asked;
    let mut first = connect(asked);
    let (reached, stream) = match timeout(NEXT_ADDRESS_DELAY, &mut first).await {
        Ok(Ok(connected)) => connected,
        tried => {
            let first = tried.map_or(first, |failed| future::ready(failed).boxed_local());
            select_ok(admission.other_addresses().into_iter().map(connect).chain([first])).await?.0
        }
    };
    admission.fallback.set(Some(reached).filter(|reached| *reached != asked));
    stream.set_nodelay(true)?;
    Ok(stream)
}
