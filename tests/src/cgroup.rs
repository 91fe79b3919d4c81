//! The cgroup that holds a lab's processes, and ends them.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::unistd::Pid;

/// Waits for its input to close, then empties and removes the cgroup. It is a process, so that it
/// also does this when the lab's owner is killed.
const SWEEPER: &str = r#"
read -r _
echo 1 > "$1/cgroup.kill"
tries=0
until find "$1" -depth -type d -delete 2>/dev/null; do
    [ $((tries += 1)) -lt 1000 ] || exit 1
    sleep 0.01
done
"#;

pub struct Cgroup {
    path: PathBuf,
    sweeper: Child,
}

impl Cgroup {
    pub fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let path = own_cgroup().join(format!("sealed-lab-{}-{serial}", std::process::id()));
        fs::create_dir(&path).unwrap_or_else(|error| panic!("create {path:?}: {error}"));
        let sweeper = Command::new("/bin/sh")
            .args(["-c", SWEEPER, "sweeper"])
            .arg(&path)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("start the lab's sweeper");
        Self { path, sweeper }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open_procs(&self) -> File {
        let procs = self.path.join("cgroup.procs");
        File::create(procs).expect("open the lab's cgroup")
    }
}

/// The cgroups below `cgroup`, at any depth.
pub fn descendants(cgroup: &Path) -> Vec<PathBuf> {
    // A cgroup may go away at any moment of the walk.
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.map(|entry| entry.path()).filter(|path| path.is_dir());
    children.flat_map(|child| [vec![child.clone()], descendants(&child)].concat()).collect()
}

/// The processes in and below `cgroup`.
pub fn processes(cgroup: &Path) -> Vec<Pid> {
    let cgroups = descendants(cgroup).into_iter().chain([cgroup.to_owned()]);
    let lists = cgroups.filter_map(|cgroup| fs::read_to_string(cgroup.join("cgroup.procs")).ok());
    let lists: String = lists.collect();
    lists.lines().flat_map(str::parse).map(Pid::from_raw).collect()
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // `wait` closes the sweeper's input first.
        if !self.sweeper.wait().is_ok_and(|status| status.success()) {
            eprintln!("could not remove {:?}", self.path);
        }
    }
}

fn own_cgroup() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").expect("read the mount table");
    let root = mounts
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
        .find_map(|fields| (fields[2] == "cgroup2").then(|| fields[1]))
        .expect("the lab needs cgroup2 mounted");
    let memberships = fs::read_to_string("/proc/self/cgroup").expect("read our cgroup");
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
    Path::new(root).join(own.expect("a cgroup2 membership"))
}
