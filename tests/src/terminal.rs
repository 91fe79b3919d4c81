//! A command on a pseudo-terminal, with the test in the person's seat.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::{Arc, Weak};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{posix_openpt, ptsname_r, unlockpt};

use crate::capture::Capture;
use crate::log::LogFile;
use crate::{Outcome, Running, sys};

/// All that the terminal shows counts as the command's stdout.
pub struct Terminal {
    pub running: Running,
    keyboard: Arc<File>,
    device: String,
}

impl Terminal {
    #[track_caller]
    pub(crate) fn start(mut command: Command, log: Option<LogFile>) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)
            .expect("open a terminal");
        unlockpt(&master).expect("unlock the terminal");
        let device = ptsname_r(&master).expect("name the terminal");
        command.env("TERM", "xterm").stdin(open(&device));
        command.stdout(open(&device)).stderr(open(&device));
        sys::take_terminal(&mut command);
        let keyboard = Arc::new(File::from(OwnedFd::from(master)));
        set_size(&device, 24, 80);
        let mut running = Running::start(command, log);
        running.show_as_stdout(Capture::start(Screen(Arc::downgrade(&keyboard))));
        Self { running, keyboard, device }
    }

    pub fn type_text(&mut self, text: &str) {
        let typed = self.keyboard.write_all(text.as_bytes());
        typed.expect("type into the terminal");
    }

    /// Waits for `text`, and returns what was shown between the last match and this one.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        self.running.read_until(text)
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.device, rows, columns);
    }

    /// Closes the terminal, as closing its window would.
    pub fn hang_up(self) -> Running {
        self.running
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.running.finish()
    }
}

fn open(device: &str) -> File {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    options.open(device).expect("open the terminal's device")
}

fn set_size(device: &str, rows: u16, columns: u16) {
    sys::set_window_size(open(device).as_fd(), rows, columns).expect("resize the terminal");
}

/// Reads the terminal without keeping it open, so that a hang-up is possible.
struct Screen(Weak<File>);

impl Read for Screen {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut master) = self.0.upgrade() {
            if poll(&mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)], 20u8)? > 0 {
                return master.read(buffer);
            }
        }
        Ok(0)
    }
}
