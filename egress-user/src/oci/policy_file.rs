//! Which policy a container gets.

use super::config::Document;
use crate::text::Printable;
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const ANNOTATION: &str = "egress.policy";
/// Whoever writes a pod or an image can set an annotation, so it only picks from among these.
const FOLDER: &str = "/etc/egress";
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// Gives the file's path with no link in it.
pub fn choose(argument: Option<&Path>, config: &Document) -> Result<PathBuf> {
    let annotated = config.annotation(ANNOTATION).map(in_folder).transpose()?;
    match (argument.map(trusted).transpose()?, annotated) {
        (Some(fixed), Some(annotated)) if fixed != annotated => bail!(
            "this runtime always applies {}, so the annotation {ANNOTATION} cannot name another",
            fixed.display()
        ),
        (fixed, annotated) => fixed.or(annotated).with_context(|| {
            format!(
                "the container has no policy: give the runtime --policy FILE, or the container \
                 the annotation {ANNOTATION}=FILE for a file in {FOLDER}"
            )
        }),
    }
}

fn in_folder(name: &str) -> Result<PathBuf> {
    let path = Path::new(FOLDER).join(name);
    // One message for both, so that it does not tell which files exist elsewhere.
    let is_inside = fs::canonicalize(FOLDER)
        .and_then(|folder| Ok(fs::canonicalize(&path)?.starts_with(folder)))
        .unwrap_or(false);
    ensure!(is_inside, "the annotation {ANNOTATION}={} names no file in {FOLDER}", Printable(name));
    trusted(&path)
}

/// Whoever can write to a folder above the file can replace it.
fn trusted(path: &Path) -> Result<PathBuf> {
    let check = || {
        ensure!(path.is_absolute(), "the path must be absolute");
        let real = fs::canonicalize(path)?;
        ensure!(real.is_file(), "it is not a regular file");
        for step in path.ancestors().chain(real.ancestors()) {
            let metadata = fs::metadata(step)?;
            ensure!(
                metadata.uid() == 0 && metadata.mode() & WRITABLE_BY_OTHERS == 0,
                "{} must belong to root, and be writable by nobody else",
                Printable(step.display())
            );
        }
        Ok(real)
    };
    check().with_context(|| format!("cannot use the policy {}", Printable(path.display())))
}
