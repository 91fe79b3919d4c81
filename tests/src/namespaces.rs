//! The namespaces that make up one machine of the lab.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};

/// Network, mount and host-name namespaces, kept alive by their descriptors.
#[derive(Clone)]
pub struct Namespaces(Arc<[OwnedFd]>);

impl Namespaces {
    /// Makes new namespaces, and runs `furnish` inside them.
    pub fn create(furnish: impl FnOnce() + Send) -> Self {
        on_spare_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)
                .expect("make the lab's namespaces, which needs root");
            furnish();
            Self::of_this_thread()
        })
    }

    /// A machine with the same files and a network of its own.
    pub fn with_new_network(&self) -> Self {
        self.enter(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("make a network namespace");
            Self::of_this_thread()
        })
    }

    /// Runs `work` inside. Sockets that it opens, and threads that it starts, stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_spare_thread(|| {
            // A thread that shares its root with others may not change mount namespace.
            unshare(CloneFlags::CLONE_FS).expect("unshare the root directory");
            for namespace in self.0.iter() {
                setns(namespace, CloneFlags::empty()).expect("enter the lab");
            }
            work()
        })
    }

    pub fn descriptors(&self) -> Arc<[OwnedFd]> {
        Arc::clone(&self.0)
    }

    /// A path by which another process can open the network namespace.
    pub fn network_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0[0].as_raw_fd())
    }

    fn of_this_thread() -> Self {
        let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
        let descriptors = ["net", "mnt", "uts"].map(|kind| open(kind).expect("open a namespace"));
        Self(descriptors.map(OwnedFd::from).into())
    }
}

/// Namespaces belong to a thread, so changing them on a spare one leaves the caller's alone.
fn on_spare_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
