//! The lab's private file system. All of this runs inside the lab's mount namespace.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::mount::MsFlags;

use crate::plan::{BIN, CA_BUNDLE, DNSMASQ, HOME, USER_ID, USER_NAME};
use crate::servers::certificates;

pub const LOGS: &str = "/srv/logs";
const HOST_NAME: &str = "lab";

/// The folder with `egress`, `egress-run` and `probe`.
pub fn built_binaries() -> PathBuf {
    let folder = std::env::var_os("EGRESS_BIN_DIR").map_or_else(profile_folder, PathBuf::from);
    fs::canonicalize(&folder).unwrap_or_else(|error| panic!("find {folder:?}: {error}"))
}

fn profile_folder() -> PathBuf {
    let mut folder = std::env::current_exe().expect("find this executable");
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    folder
}

pub fn furnish(binaries: &Path) {
    mount("none", "/", "none", MsFlags::MS_REC | MsFlags::MS_PRIVATE, "");
    // Opened first, because it may lie below a folder that is about to be covered.
    let binaries = File::open(binaries).expect("open the folder of the binaries");
    for folder in ["/home", "/root", "/run", "/srv", "/var/spool"] {
        mount("tmpfs", folder, "tmpfs", MsFlags::empty(), "mode=755");
    }
    for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
        make_folder(folder, None);
        mount("tmpfs", folder, "tmpfs", MsFlags::empty(), "mode=1777");
    }
    make_folder(BIN, None);
    let source = format!("/proc/self/fd/{}", binaries.as_raw_fd());
    mount(&source, BIN, "none", MsFlags::MS_BIND, "");
    make_folder(LOGS, Some(0o777));
    make_folder(HOME, Some(0o777));
    chown(HOME, Some(USER_ID), Some(USER_ID)).expect("give the user a home");
    overlay("/etc");
    configure();
    // On some machines these are file systems of their own.
    let device = |folder: &str| fs::metadata(folder).map(|folder| folder.dev()).ok();
    let apart = ["/usr", "/var"].into_iter().filter(|folder| device(folder) != device("/"));
    for folder in apart.chain(["/", BIN]) {
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        mount("none", folder, "none", read_only, "");
    }
}

fn configure() {
    nix::unistd::sethostname(HOST_NAME).expect("name the host");
    write("/etc/resolv.conf", format!("nameserver {DNSMASQ}\n"));
    let hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOST_NAME}\n");
    write("/etc/hosts", hosts);
    let sources = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n";
    write("/etc/nsswitch.conf", sources);
    write(CA_BUNDLE, certificates::authority_pem());
    let account = format!("x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh");
    for (database, entry) in [
        ("/etc/passwd", account.as_str()),
        ("/etc/group", &format!("x:{USER_ID}:")),
        ("/etc/shadow", "*:20000::::::"),
    ] {
        let known = fs::read_to_string(database).unwrap_or_default();
        fs::write(database, format!("{USER_NAME}:{entry}\n{known}")).expect("add the user");
    }
}

pub fn overlay(folder: &str) {
    let layers = format!("/srv/layers/{}", folder.replace('/', "-"));
    make_folder(format!("{layers}/upper"), None);
    make_folder(format!("{layers}/work"), None);
    let options = format!("lowerdir={folder},upperdir={layers}/upper,workdir={layers}/work");
    mount("overlay", folder, "overlay", MsFlags::empty(), &options);
}

/// Replaces the file, and so never writes through a link.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = Path::new(HOME).join(path);
    make_folder(path.parent().expect("a path to a file"), None);
    if path.is_symlink() {
        fs::remove_file(&path).expect("remove a link");
    }
    fs::write(&path, content).unwrap_or_else(|error| panic!("write {path:?}: {error}"));
}

fn make_folder(path: impl AsRef<Path>, mode: Option<u32>) {
    let path = path.as_ref();
    fs::create_dir_all(path).unwrap_or_else(|error| panic!("create {path:?}: {error}"));
    if let Some(mode) = mode {
        fs::set_permissions(path, Permissions::from_mode(mode)).expect("set a folder's mode");
    }
}

fn mount(source: &str, target: &str, kind: &str, flags: MsFlags, options: &str) {
    nix::mount::mount(Some(source), target, Some(kind), flags, Some(options))
        .unwrap_or_else(|error| panic!("mount {source} on {target}: {error}"));
}
