//! `egress learn`.

use super::run::CommandArgs;
use super::sandbox_args::SandboxArgs;
use crate::launcher::{self, Launch, Reporter};
use crate::learn::Lesson;
use crate::policy::file::read_text;
use crate::text::Printable;
use anyhow::{Context, Result, ensure};
use std::cell::RefCell;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

#[derive(Debug, clap::Args)]
pub struct LearnArgs {
    /// Where to write the policy
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Add to the policy that is already in that file
    #[arg(long)]
    merge: bool,
    /// Append every decision to this file, one JSON object a line
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    command: CommandArgs,
}

impl LearnArgs {
    pub fn run(self) -> Result<ExitCode> {
        let output = std::path::absolute(&self.output)?;
        let shown = Printable(self.output.display());
        let exists = output.symlink_metadata().is_ok();
        ensure!(
            self.merge || !exists,
            "{shown} exists: add --merge to add to it, or name another file"
        );

        let mut sandbox = SandboxArgs { log: self.log, ..SandboxArgs::default() };
        sandbox.policy.audit = true;
        sandbox.policy.allow.push("@self".to_owned());
        sandbox.policy.policy.extend(exists.then(|| output.clone()));
        let mut launch = Launch::new(&self.command, &sandbox)?;
        // Both before the run: the command must have no say in where the file goes or what it held,
        // and a long run must not end in finding that it cannot be saved.
        let (folder, name, existing) = launch.caller.with_own_access(|| {
            let target = if exists { output.canonicalize()? } else { output.clone() };
            let (folder, name) =
                target.parent().zip(target.file_name()).context("not a file's name")?;
            tempfile::tempfile_in(folder).with_context(|| format!("cannot write {shown}"))?;
            Ok((
                std::fs::File::open(folder)?,
                name.to_owned(),
                exists.then(|| read_text(&target)).transpose()?,
            ))
        })?;

        let lesson = Rc::new(RefCell::new(Lesson::default()));
        let pupil = lesson.clone();
        let status = launch
            .run(&mut Reporter::observing(move |record| pupil.borrow_mut().observe(record)))?;

        if matches!(status.code(), Some(126 | 127)) && lesson.borrow().is_empty() {
            return Ok(launcher::end_like(status));
        }
        // Only the program: its arguments may hold secrets, and the file is for committing.
        let program =
            Path::new(&self.command.words[0]).file_name().unwrap_or_default().to_string_lossy();
        let policy = lesson.borrow().render(existing.as_deref(), &program)?;
        let saved = launch.caller.with_own_access(|| {
            nix::unistd::fchdir(&folder)?;
            let permissions =
                std::fs::metadata(&name).ok().filter(|_| exists).map(|file| file.permissions());
            let mut draft = tempfile::Builder::new()
                .permissions(permissions.unwrap_or(PermissionsExt::from_mode(0o666)))
                .tempfile_in(".")?;
            draft.write_all(policy.as_bytes())?;
            let written = draft.persist(&name)?.metadata()?;
            let identity = |file: &std::fs::Metadata| (file.dev(), file.ino());
            // The path may now lead to a policy of the command's own making.
            ensure!(
                output.metadata().is_ok_and(|found| identity(&found) == identity(&written)),
                "its folder was moved or replaced during the run: trust no file at that path"
            );
            Ok(())
        });
        saved
            .inspect_err(|_| eprint!("egress: this is what was learned:\n{policy}"))
            .with_context(|| format!("cannot write {shown}"))?;
        eprintln!(
            "egress: wrote {shown}. Read it, then use it with: egress-run --policy {shown} -- …"
        );
        if !status.success() {
            eprintln!(
                "egress: warning: the command failed, so it may not have shown all that it needs"
            );
        }
        Ok(launcher::end_like(status))
    }
}
