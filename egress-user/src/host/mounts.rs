//! The mount table. (The procfs crate leaves the escapes in paths.)

use anyhow::{Context, Result};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub id: u64,
    /// Major and minor.
    pub device: (u32, u32),
    /// The folder of the file system that is shown at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
}

/// This process's mounts, each after the one that it covers.
pub fn read() -> Result<Vec<Mount>> {
    of("self")
}

pub fn of(process: impl std::fmt::Display) -> Result<Vec<Mount>> {
    let file = format!("/proc/{process}/mountinfo");
    let table =
        std::fs::read(&file).with_context(|| format!("cannot read {file}: is /proc mounted?"))?;
    Ok(table.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

/// The other paths at which bind mounts show the file at `path`, which has no link in it.
pub fn aliases(mounts: &[Mount], path: &Path) -> Vec<PathBuf> {
    let mut paths = seen_through(mounts, path, mounts);
    paths.retain(|alias| !alias.starts_with(path));
    paths
}

/// The paths at which the mounts `others` show the file that `mounts` have at `path`.
pub fn seen_through(mounts: &[Mount], path: &Path, others: &[Mount]) -> Vec<PathBuf> {
    let holding =
        mounts.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.point).ok()?)));
    let Some((home, rest)) = holding.max_by_key(|(mount, _)| mount.point.as_os_str().len()) else {
        return Vec::new();
    };
    let within = home.root.join(rest);
    let same_file_system = others.iter().filter(|mount| mount.device == home.device);
    same_file_system
        .filter_map(|mount| match within.strip_prefix(&mount.root) {
            Ok(rest) => Some(mount.point.join(rest).components().collect()),
            Err(_) => mount.root.starts_with(&within).then(|| mount.point.clone()),
        })
        .collect()
}

pub fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ');
    let text = |field| String::from_utf8_lossy(field).into_owned();
    let (id, device) = (text(fields.next()?), text(fields.nth(1)?));
    let (major, minor) = device.split_once(':')?;
    Some(Mount {
        id: id.parse().ok()?,
        device: (major.parse().ok()?, minor.parse().ok()?),
        root: unescape(fields.next()?),
        point: unescape(fields.next()?),
        kind: text(fields.skip_while(|field| *field != b"-").nth(1)?),
    })
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_unescaped_and_optional_fields_skipped() {
        let mount = parse(br"46 36 0:42 /a\134b /my\040disk rw shared:1 master:2 - ext4 /dev/x rw")
            .unwrap();
        assert_eq!((mount.root, mount.point), (r"/a\b".into(), "/my disk".into()));
        assert_eq!(mount.kind, "ext4");
    }

    #[test]
    fn a_file_is_found_through_each_bind_mount() {
        let mounts = [
            &b"1 0 8:1 / / rw - ext4 a rw"[..],
            b"2 1 8:1 /home /mnt/people rw - ext4 a rw",
            b"3 1 8:1 /home/a/.ssh/id /srv/key rw - ext4 a rw",
            b"4 1 8:2 / /data rw - ext4 b rw",
        ]
        .map(|line| parse(line).unwrap());
        let found = aliases(&mounts, Path::new("/home/a/.ssh"));
        assert_eq!(found, [Path::new("/mnt/people/a/.ssh"), Path::new("/srv/key")]);
    }
}
