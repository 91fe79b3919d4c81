//! Connections to servers that a client has finished with, kept a moment for the next client.
//!
//! The relay makes two connections where the program asked for one. In a run of short ones, which
//! is where that would show, this saves the second.

use egress_common::maps::Endpoint;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;

const MAX_SPARES: usize = 32;
/// Short, since a server with one thread serves nobody else meanwhile.
const KEPT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Spares(RefCell<VecDeque<(Endpoint, Instant, TcpStream)>>);

impl Spares {
    pub fn put(&self, asked: Endpoint, server: TcpStream) {
        let mut spares = self.0.borrow_mut();
        if spares.len() == MAX_SPARES {
            spares.pop_front();
        }
        spares.push_back((asked, Instant::now(), server));
    }

    pub fn take(&self, asked: Endpoint) -> Option<TcpStream> {
        let mut spares = self.0.borrow_mut();
        let at = spares.iter().rposition(|(endpoint, ..)| *endpoint == asked)?;
        let (_, since, server) = spares.remove(at)?;
        // What a server says unasked, such as that it has timed out, is no answer to the next.
        let is_silent = server
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
        (is_silent && since.elapsed() < KEPT).then_some(server)
    }

    pub fn close_old(&self) {
        self.0.borrow_mut().retain(|(_, since, _)| since.elapsed() < KEPT);
    }

    pub fn close_all(&self) {
        self.0.take();
    }
}
