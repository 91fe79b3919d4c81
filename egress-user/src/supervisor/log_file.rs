//! The file that `--log` names. Lines are gathered, and written whole.

use crate::record::Milestone;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FLUSH_BYTES: usize = 32 * 1024;

pub fn open(path: &Path) -> Result<File> {
    // An earlier run could have left a link where the log goes. `/dev/stderr` is one too.
    let no_links = if path.starts_with("/dev") { 0 } else { libc::O_NOFOLLOW };
    let opened =
        File::options().create(true).append(true).mode(0o600).custom_flags(no_links).open(path);
    opened.with_context(|| {
        let advice = if path.is_symlink() { ", which is a link: name the file itself" } else { "" };
        format!("cannot open the log {}{advice}", crate::text::Printable(path.display()))
    })
}

pub struct LogFile {
    file: File,
    waiting: Vec<u8>,
    /// Lines that could not be written, and that no `lost` record has owned up to yet.
    unwritten: u64,
    ends_mid_line: bool,
}

impl LogFile {
    pub fn new(file: File) -> Self {
        Self { file, waiting: Vec::new(), unwritten: 0, ends_mid_line: false }
    }

    /// Says whether it is time to flush.
    pub fn add(&mut self, line: &[u8]) -> bool {
        self.waiting.extend_from_slice(line);
        self.waiting.len() >= FLUSH_BYTES
    }

    /// Lines that the disk has no room for are dropped, and counted once it has.
    pub fn flush(&mut self, lost_record: impl FnOnce(u64) -> Milestone) -> std::io::Result<()> {
        let mut lines = std::mem::take(&mut self.waiting);
        let mut written = Ok(());
        if self.unwritten > 0 {
            let start = if self.ends_mid_line { &b"\n"[..] } else { b"" };
            let confession =
                [start, &serde_json::to_vec(&lost_record(self.unwritten))?, b"\n"].concat();
            written = self.write(&mut &confession[..]).inspect(|()| self.unwritten = 0);
        }
        let mut rest = &lines[..];
        written = written.and_then(|()| self.write(&mut rest));
        self.unwritten += rest.iter().filter(|byte| **byte == b'\n').count() as u64;
        lines.clear();
        lines.shrink_to(2 * FLUSH_BYTES);
        self.waiting = lines;
        written
    }

    fn write(&mut self, rest: &mut &[u8]) -> std::io::Result<()> {
        while !rest.is_empty() {
            let (done, left) = rest.split_at(self.file.write(rest)?);
            self.ends_mid_line = *done.last().ok_or(std::io::ErrorKind::WriteZero)? != b'\n';
            *rest = left;
        }
        Ok(())
    }
}
