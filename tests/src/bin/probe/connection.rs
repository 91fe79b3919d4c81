//! One TCP connection that stays open from request to request. Bytes are given in hex.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use socket2::Socket;

use crate::internet::{connect, from_hex, tcp_socket_for};
use crate::{Answer, sys};

#[derive(clap::Subcommand)]
pub enum Request {
    /// Connect to HOST:PORT, in place of the connection before
    Open { target: String },
    /// Connect with data in the SYN
    FastOpen { to: SocketAddr, hex: String },
    /// Connect with a maximum segment size
    OpenWithMss { to: SocketAddr, mss: u32 },
    /// Write bytes
    Write { hex: String },
    /// Write bytes, the last of them as urgent data
    WriteUrgent { hex: String },
    /// Write bytes with `sendfile`, and then put others in their place in the file
    SendFile { hex: String, then: String },
    /// Write bytes with `MSG_ZEROCOPY`
    SendZeroCopy { hex: String },
    /// Print up to LIMIT bytes, or an empty line at the end
    Read { limit: usize },
    /// Close the sending half
    HalfClose,
    /// Print the peer's address
    Peer,
}

impl Request {
    pub fn perform(self, connection: &mut Option<Socket>) -> Answer {
        let open = connection.as_ref().ok_or(io::ErrorKind::NotConnected);
        match self {
            Self::Open { target } => *connection = Some(connect(&target)?.into()),
            Self::FastOpen { to, hex } => {
                let socket = connection.insert(tcp_socket_for(to)?);
                socket.send_to_with_flags(&from_hex(&hex)?, &to.into(), libc::MSG_FASTOPEN)?;
            }
            Self::OpenWithMss { to, mss } => {
                let socket = connection.insert(tcp_socket_for(to)?);
                socket.set_tcp_mss(mss)?;
                socket.connect(&to.into())?;
            }
            Self::Write { hex } => open?.write_all(&from_hex(&hex)?)?,
            Self::WriteUrgent { hex } => _ = open?.send_out_of_band(&from_hex(&hex)?)?,
            Self::SendFile { hex, then } => {
                let file = File::from(memfd_create("lent", MFdFlags::empty())?);
                file.write_all_at(&from_hex(&hex)?, 0)?;
                open?.sendfile(&file, 0, None)?;
                file.write_all_at(&from_hex(&then)?, 0)?;
            }
            Self::SendZeroCopy { hex } => {
                let socket = open?;
                sys::set_option(socket, libc::SOL_SOCKET, libc::SO_ZEROCOPY, &1_i32.to_ne_bytes())?;
                // The kernel reads the bytes after the call has returned.
                socket.send_with_flags(from_hex(&hex)?.leak(), libc::MSG_ZEROCOPY)?;
            }
            Self::Read { limit } => {
                let mut bytes = vec![0; limit];
                let length = open?.read(&mut bytes)?;
                return Ok(Some(hex::encode(&bytes[..length])));
            }
            Self::HalfClose => open?.shutdown(Shutdown::Write)?,
            Self::Peer => return Ok(open?.peer_addr()?.as_socket().map(|peer| peer.to_string())),
        }
        Ok(None)
    }
}
