//! Turns the paths in a policy into absolute ones.

use super::Problem;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// What `@secrets` hides by name, beside `.env*`.
const SECRET_NAMES: &[&str] = &[
    ".aws",
    ".gnupg",
    ".netrc",
    ".ssh",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_rsa",
];
const KEY_EXTENSIONS: &[&str] = &["key", "p12", "pfx", "ppk"];
const MAX_PEM_BYTES: u64 = 1 << 20;

/// The lists of paths in a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathList {
    AllowUnix,
    Write,
    Hide,
}

/// Expands `~`, `$SSH_AUTH_SOCK` and, in `hide`, `@secrets`. Links and `..` are left for the
/// kernel to follow.
pub(crate) fn expand(
    list: PathList,
    path: &Path,
    home: Option<&Path>,
) -> Result<Vec<PathBuf>, Problem> {
    let text = path.to_str().ok_or(Problem::BadPath)?;
    let path = match (text, list) {
        ("", _) => return Err(Problem::Empty),
        ("@secrets", PathList::Hide) => return secrets(home),
        ("$SSH_AUTH_SOCK" | "@ssh-agent", _) => std::env::var_os("SSH_AUTH_SOCK")
            .filter(|socket| !socket.is_empty())
            .ok_or(Problem::Unset("SSH_AUTH_SOCK"))?
            .into(),
        _ => match path.strip_prefix("~") {
            Ok(rest) => home.ok_or(Problem::Unset("HOME"))?.join(rest),
            // Taken as a file's name, `$HOME/.ssh` or `@secret` would hide nothing, silently.
            Err(_) if text.starts_with(['~', '$', '@']) => return Err(Problem::BadPath),
            Err(_) => path.to_owned(),
        },
    };
    let absolute = std::path::absolute(path).map_err(unreadable)?;
    Ok(vec![absolute.components().collect()])
}

fn unreadable(error: std::io::Error) -> Problem {
    Problem::Unreadable(error.to_string())
}

fn secrets(home: Option<&Path>) -> Result<Vec<PathBuf>, Problem> {
    let working = std::env::current_dir().map_err(unreadable)?;
    let mut found = Vec::new();
    for directory in [home.ok_or(Problem::Unset("HOME"))?, &working] {
        let entries = match fs::read_dir(directory) {
            // System users are often given a home that does not exist.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries.map_err(unreadable)?,
        };
        for entry in entries {
            found.extend(Some(entry.map_err(unreadable)?.path()).filter(|path| is_secret(path)));
        }
    }
    found.sort();
    Ok(found)
}

fn is_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    name.starts_with(".env")
        || SECRET_NAMES.contains(&&*name)
        || path.is_file()
            && (KEY_EXTENSIONS.contains(&&*extension) || extension == "pem" && may_hold_key(path))
}

/// A `.pem` file is as often a certificate that the command needs.
fn may_hold_key(path: &Path) -> bool {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_PEM_BYTES).read_to_string(&mut text));
    read.is_err() || text.contains("PRIVATE KEY")
}
