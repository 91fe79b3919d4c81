//! Decides which paths the command may not write or read. `file_view` then mounts them so.

use super::Caller;
use crate::cli::sandbox_args::Prepared;
use crate::host::mounts::{self, Mount};
use crate::text::Printable;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use walkdir::WalkDir;

/// Where root could leave something for cron, systemd or a container engine to run outside.
const SYSTEM: &[&str] = &[
    "/etc",
    "/boot",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr",
    "/run",
    "/var/spool",
    "/var/lib/cloud",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/dpkg",
    "/var/lib/kubelet",
    "/var/lib/systemd",
];
/// The parts of those that hold only work.
const SYSTEM_EXCEPTIONS: &[&str] = &["/run/lock", "/run/user", "/usr/src"];
/// Root gives orders to services through pipes in here, which a read-only mount does not stop.
const SERVICE_PIPES: &str = "/run";
/// ssh refuses these if they seem to belong to nobody, as root's files do in a user namespace.
const SSH_INCLUDES: &[&str] =
    &["/etc/ssh/ssh_config.d", "/etc/crypto-policies/back-ends/openssh.config"];
/// The same for a user's service manager, below the home.
const USER_JOBS: &[&str] =
    &[".config/systemd", ".local/share/systemd", ".config/environment.d", ".config/autostart"];
const CRON_SPOOL: &str = "/var/spool/cron";
const KERNEL_CONTROLS: &[&str] =
    &["cgroup", "cgroup2", "sysfs", "bpf", "debugfs", "tracefs", "securityfs", "binfmt_misc"];
const MAX_LINKS_FOLLOWED: usize = 40;

#[derive(Default)]
pub struct FilePlan {
    pub directory: PathBuf,
    pub is_root: bool,
    /// All that is not in `writable` or `private` is read-only.
    pub confined: bool,
    /// These keep the access that they have outside, whatever is done to the folders above them.
    pub writable: Vec<PathBuf>,
    /// Replaced with empty folders.
    pub private: Vec<PathBuf>,
    /// Still to be seen, read-only, if they lie in a private folder.
    pub needed: Vec<PathBuf>,
    pub system: BTreeSet<PathBuf>,
    pub read_only: BTreeSet<PathBuf>,
    pub hidden: BTreeSet<PathBuf>,
    /// The folders and links on the way to a protected path. Renaming one would free that path for
    /// the command's own version, and a mount point cannot be renamed.
    pub pinned: BTreeSet<PathBuf>,
    /// Files that are shown with this content, as the user's own.
    pub overlays: Vec<(PathBuf, Vec<u8>)>,
    /// Whether the command may make mount namespaces. From one in which a protected path is no
    /// mount point, only the security hooks keep it from renaming that path. So this is only for
    /// those who ask for `@self`.
    pub may_nest: bool,
    /// The log and the policy files, with their inode numbers.
    records: Vec<(PathBuf, u64)>,
}

struct Planner {
    plan: FilePlan,
    mounts: Vec<Mount>,
    uid: u32,
}

impl FilePlan {
    pub fn new(
        caller: &Caller,
        prepared: &mut Prepared,
        program: &Path,
        in_user_namespace: bool,
    ) -> Result<Self> {
        let Prepared { spec, policy, policy_files, warnings, .. } = prepared;
        let mut plan = Self {
            directory: std::env::current_dir()?,
            is_root: caller.runs_as.uid.is_root(),
            confined: !policy.write.is_empty(),
            may_nest: !caller.runs_as.uid.is_root()
                && policy.allow.iter().any(|rule| rule.starts_with("@self")),
            ..Self::default()
        };
        if spec.ask_timeout.is_some() {
            // With the usual settings, a program gives up on a lookup before a person has answered.
            let patient = format!("{}\noptions timeout:30 attempts:5\n", spec.resolv_conf);
            plan.overlays
                .extend(fs::canonicalize("/etc/resolv.conf").map(|real| (real, patient.into())));
        }
        if in_user_namespace {
            let entries = SSH_INCLUDES.iter().flat_map(WalkDir::new).flatten();
            let copy = |real: PathBuf| {
                Some((fs::read(&real).ok()?, real)).map(|(text, real)| (real, text))
            };
            plan.overlays
                .extend(entries.filter_map(|entry| copy(fs::canonicalize(entry.path()).ok()?)));
        }
        let mut planner =
            Planner { plan, mounts: mounts::read()?, uid: caller.runs_as.uid.as_raw() };
        let sockets = policy.allow_unix.iter().flat_map(fs::canonicalize);
        planner.confine_writes(
            &policy.write,
            sockets.chain(program.is_absolute().then(|| program.to_owned())),
        )?;
        planner.protect_the_machine(caller)?;
        for file in policy_files.iter().chain(&spec.log) {
            planner.protect_record(file)?;
        }
        for path in &policy.hide {
            match found(path)? {
                Some(real) => planner.hide(path, real)?,
                None if path.to_string_lossy().contains(['*', '?']) => {
                    bail!(
                        "--hide {}: patterns are not expanded. Name each file, or use @secrets",
                        Printable(path.display())
                    )
                }
                None => warnings.push(format!(
                    "--hide {}: no such file, so nothing is hidden",
                    Printable(path.display())
                )),
            }
        }
        Ok(planner.plan)
    }

    /// Whether the file at `path` is one that the command must not write.
    pub fn protects(&self, path: &Path) -> bool {
        let mut protected = self.system.iter().chain(&self.read_only).chain(&self.hidden);
        self.confined || protected.any(|folder| path.starts_with(folder))
    }

    /// The files that mounts alone cannot keep at their paths.
    pub fn open_pinned(&self) -> Result<Vec<OwnedFd>> {
        let paths = self.pinned.iter().chain(&self.read_only).chain(&self.hidden);
        let open = |path: &PathBuf| {
            rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
                .with_context(|| format!("cannot protect {}", Printable(path.display())))
        };
        // What this user cannot reach, nor can the command.
        paths.filter(|path| self.may_nest && path.symlink_metadata().is_ok()).map(open).collect()
    }

    /// A warning for each log or policy file that a nested sandbox may have put another in place of.
    pub fn replaced_records(&self) -> impl Iterator<Item = String> {
        let is_replaced = |(path, inode): &&(PathBuf, u64)| {
            self.may_nest && !fs::metadata(path).is_ok_and(|file| file.ino() == *inode)
        };
        self.records.iter().filter(is_replaced).map(|(path, _)| {
            format!(
                "{} was replaced during the run. Unless you did that, do not trust it",
                Printable(path.display())
            )
        })
    }
}

/// `path` with no link in it, if it exists. What cannot be looked at cannot be protected.
fn found(path: &Path) -> Result<Option<PathBuf>> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        result => result
            .map(Some)
            .with_context(|| format!("cannot protect {}", Printable(path.display()))),
    }
}

impl Planner {
    fn confine_writes(
        &mut self,
        write: &[PathBuf],
        needed: impl Iterator<Item = PathBuf>,
    ) -> Result<()> {
        let plan = &mut self.plan;
        if !plan.confined {
            return Ok(());
        }
        for path in write {
            let real = fs::canonicalize(path).with_context(|| {
                format!("--write {}: the path must exist", Printable(path.display()))
            })?;
            ensure!(
                real != Path::new("/"),
                "--write /: leave the flag out to let the command write everywhere"
            );
            plan.writable.push(real);
        }
        plan.writable.sort();
        let temporary =
            ["/tmp".into(), "/dev/shm".into(), std::env::temp_dir()].map(fs::canonicalize);
        let temporary: BTreeSet<_> = temporary.into_iter().flatten().collect();
        plan.private = temporary
            .into_iter()
            .filter(|folder| !plan.writable.iter().any(|open| folder.starts_with(open)))
            .collect();
        let needed =
            [plan.directory.clone()].into_iter().chain(needed).filter(|path| path.exists());
        plan.needed = needed
            .filter(|path| {
                plan.private.iter().any(|folder| path != folder && path.starts_with(folder))
            })
            .collect();
        Ok(())
    }

    fn protect_the_machine(&mut self, caller: &Caller) -> Result<()> {
        for Mount { point, kind, .. } in &self.mounts {
            if point.starts_with("/sys") || point.starts_with("/proc") {
                continue;
            } else if kind == "proc" {
                // It shows the processes outside, and through them the files as they see them.
                self.plan.hidden.insert(point.clone());
            } else if KERNEL_CONTROLS.contains(&kind.as_str()) {
                self.plan.read_only.insert(point.clone());
            }
        }
        if self.plan.is_root {
            for path in SYSTEM.iter().map(Path::new) {
                let found = self.unless_opened(path);
                self.plan.system.extend(found);
            }
            let entries = WalkDir::new(SERVICE_PIPES).max_depth(2).into_iter().flatten();
            self.plan.hidden.extend(
                entries.filter(|entry| entry.file_type().is_fifo()).map(|pipe| pipe.into_path()),
            );
            if !self.plan.confined {
                self.plan.writable.extend(
                    SYSTEM_EXCEPTIONS.iter().filter_map(|path| fs::canonicalize(path).ok()),
                );
            }
        }
        let mut jobs: Vec<_> = caller
            .home
            .iter()
            .flat_map(|home| USER_JOBS.iter().map(|path| home.join(path)))
            .collect();
        if Path::new("/run/systemd/system").exists()
            && caller.home.as_ref().is_some_and(|home| home.is_dir())
        {
            // Only what exists can be protected. If the user cannot make it, nor can the command.
            caller.with_commands_access(|| {
                Ok(jobs.iter().filter(|folder| fs::create_dir_all(folder).is_ok()).count())
            })?;
        }
        jobs.extend([format!("/run/user/{}/systemd", self.uid).into(), CRON_SPOOL.into()]);
        for path in jobs {
            let found = self.unless_opened(&path);
            self.plan.read_only.extend(found);
        }
        Ok(())
    }

    /// Where `path` is found, unless it does not exist or `--write` has settled what may be done
    /// there: naming it or a part of it opens that, and naming a folder above it does not.
    fn unless_opened(&mut self, path: &Path) -> Vec<PathBuf> {
        let Ok(real) = fs::canonicalize(path) else { return Vec::new() };
        let is_inside_a_write =
            self.plan.writable.iter().any(|open| real.starts_with(open) && real != *open);
        if self.plan.confined && !is_inside_a_write {
            Vec::new()
        } else {
            self.everywhere(path, real)
        }
    }

    /// The log or a policy file.
    fn protect_record(&mut self, path: &Path) -> Result<()> {
        // A pipe from the caller's shell has no path to protect.
        let Some(real) = found(path)? else { return Ok(()) };
        let file = fs::metadata(&real)?;
        if file.file_type().is_fifo() {
            return self.hide(path, real);
        }
        if file.is_file() {
            ensure!(
                file.nlink() == 1 || !self.may_write(&file),
                "{} has another hard link, through which the command could rewrite it: use a copy",
                Printable(path.display())
            );
            self.plan.records.push((path.to_owned(), file.ino()));
            let found = self.everywhere(path, real);
            self.plan.read_only.extend(found);
        }
        Ok(())
    }

    fn hide(&mut self, path: &Path, real: PathBuf) -> Result<()> {
        let mut links: HashMap<_, (u64, PathBuf)> = HashMap::new();
        for entry in
            WalkDir::new(&real).into_iter().flatten().filter(|entry| entry.file_type().is_file())
        {
            if let Some(file) = entry.metadata().ok().filter(|file| file.nlink() > 1) {
                links
                    .entry((file.dev(), file.ino()))
                    .or_insert((file.nlink(), entry.into_path()))
                    .0 -= 1;
            }
        }
        if let Some((_, file)) = links.into_values().find(|(unseen, _)| *unseen > 0) {
            bail!(
                "--hide: {} has a hard link elsewhere, which would show it: remove that link",
                Printable(file.display())
            );
        }
        let found = self.everywhere(path, real);
        self.plan.hidden.extend(found);
        Ok(())
    }

    /// Pins the way to `path`, and gives each place at which it can be seen.
    fn everywhere(&mut self, path: &Path, real: PathBuf) -> Vec<PathBuf> {
        let same_file = |alias: &PathBuf| alias.exists();
        let mut places: Vec<_> =
            mounts::aliases(&self.mounts, &real).into_iter().filter(same_file).collect();
        places.push(real);
        let by_descriptor = path.starts_with("/dev") || path.starts_with("/proc");
        for way in places.iter().map(PathBuf::as_path).chain((!by_descriptor).then_some(path)) {
            let renamable = |entry: &PathBuf| {
                entry
                    .parent()
                    .and_then(|folder| fs::metadata(folder).ok())
                    .is_some_and(|folder| self.may_write(&folder))
            };
            let is_mounted =
                |entry: &PathBuf| self.mounts.iter().any(|mount| mount.point == *entry);
            let entries: Vec<_> = entries_on_the_way(way)
                .into_iter()
                .filter(|entry| !places.contains(entry) && renamable(entry) && !is_mounted(entry))
                .collect();
            self.plan.pinned.extend(entries);
        }
        places
    }

    /// Errs towards yes: any group may be one of the user's, and an ACL shows as the group's bits.
    fn may_write(&self, file: &fs::Metadata) -> bool {
        file.uid() == self.uid || file.mode() & 0o022 != 0
    }
}

/// Each folder entry that the kernel passes to find `path`, links included.
fn entries_on_the_way(path: &Path) -> Vec<PathBuf> {
    let parts = |path: &Path| {
        path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect::<Vec<_>>()
    };
    let (mut entries, mut at, mut ahead, mut links) =
        (Vec::new(), PathBuf::from("/"), parts(path), 0);
    while let Some(part) = ahead.pop() {
        match part.components().next() {
            Some(Component::RootDir) => at = part,
            Some(Component::ParentDir) => drop(at.pop()),
            Some(Component::Normal(name)) => {
                let entry = at.join(name);
                match fs::read_link(&entry) {
                    Ok(target) if links < MAX_LINKS_FOLLOWED => {
                        ahead.extend(parts(&target));
                        links += 1;
                    }
                    _ => at = entry.clone(),
                }
                entries.push(entry);
            }
            _ => {}
        }
    }
    entries
}
