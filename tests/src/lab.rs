//! One lab, and what a test can do with it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::unistd::Pid;

use crate::cgroup::{self, Cgroup};
use crate::namespaces::Namespaces;
use crate::plan::{BIN, HOME, MOCK_DNS};
use crate::servers::mock_dns::{self, Question, Reply};
use crate::servers::{Journal, Received, Service, dnsmasq, echo, web};
use crate::{Job, Tap, files, network, sys};

/// A sealed network with a host, a world and their servers. The [crate] page shows its use.
pub struct Lab {
    // First, so that the processes are gone before the servers that they talk to.
    cgroup: Cgroup,
    host: Namespaces,
    world: Namespaces,
    journal: Journal,
    services: Mutex<Vec<Service>>,
    logs_made: AtomicU32,
}

impl Lab {
    /// A lab with dnsmasq and the recording servers.
    #[expect(clippy::new_without_default, reason = "it starts processes")]
    pub fn new() -> Self {
        let lab = Self::with_dns_only();
        let journal = &lab.journal;
        lab.keep(lab.on_world(|| {
            [
                web::serve_http(80, journal),
                web::serve_http(8080, journal),
                web::serve_https(443, journal),
                web::serve_https(8443, journal),
                echo::serve_tcp(7000, journal),
                echo::serve_udp(7000, journal),
                echo::serve_udp(443, journal),
            ]
        }));
        lab.keep(lab.on_host(|| [web::serve_http(8080, journal), echo::serve_tcp(5432, journal)]));
        lab
    }

    /// A lab with dnsmasq alone, for those who bring their own servers.
    pub fn with_dns_only() -> Self {
        let binaries = files::built_binaries();
        let host = Namespaces::create(|| files::furnish(&binaries));
        let lab = Self {
            cgroup: Cgroup::create(),
            world: host.with_new_network(),
            host,
            journal: Journal::default(),
            services: Mutex::default(),
            logs_made: AtomicU32::new(0),
        };
        lab.connect_machines();
        dnsmasq::start(&lab);
        lab
    }

    fn connect_machines(&self) {
        let machines = [
            (&self.host, network::host_commands(&self.world.network_path())),
            (&self.world, network::world_commands()),
        ];
        for (machine, _) in &machines {
            machine.enter(network::tune);
        }
        for (machine, commands) in machines {
            let ip = self.job(machine, ["ip", "-batch", "-"]);
            ip.input(commands).run().assert_success();
            machine.enter(network::assert_sealed);
        }
    }

    /// A command on the host, with no enforcement.
    pub fn bare(&self, command: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.job(&self.host, command)
    }

    /// `egress-run FLAGS --log FILE -- COMMAND` on the host, with a log file of its own.
    pub fn guarded(
        &self,
        flags: impl IntoIterator<Item: AsRef<OsStr>>,
        command: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Job {
        let serial = self.logs_made.fetch_add(1, Ordering::Relaxed);
        let log = format!("{}/{serial}.jsonl", files::LOGS);
        self.bare(["egress-run", "--log", &log]).args(flags).wrapping(
            command,
            self.host.clone(),
            log,
        )
    }

    /// A command on the other machine.
    pub fn in_world(&self, command: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.job(&self.world, command)
    }

    fn job(&self, machine: &Namespaces, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        let mut words = words.into_iter();
        let mut command = Command::new(words.next().expect("a program to run"));
        command
            .args(words)
            .env_clear()
            .env("PATH", format!("{BIN}:/usr/sbin:/usr/bin:/sbin:/bin"))
            .env("HOME", HOME)
            .env("LANG", "C.UTF-8");
        let procs = self.cgroup.open_procs();
        sys::join(&mut command, procs, machine.descriptors(), HOME);
        sys::start_session(&mut command);
        Job::new(command)
    }

    /// Runs `work` with the host's network and the lab's files.
    pub fn on_host<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.host.enter(work)
    }

    /// Runs `work` with the world's network and the lab's files.
    pub fn on_world<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.world.enter(work)
    }

    /// Writes a setting such as `ipv4/tcp_syncookies` on the host.
    pub fn tune_host(&self, setting: &str, value: &str) {
        self.on_host(|| network::set(setting, value));
    }

    /// Writes a setting such as `ipv4/tcp_fastopen` in the world.
    pub fn tune_world(&self, setting: &str, value: &str) {
        self.on_world(|| network::set(setting, value));
    }

    /// Writes a file, and the folders above it. A relative path starts at [`HOME`].
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let content = content.as_ref();
        self.on_host(|| files::write(path, content));
    }

    /// Reads a text file. A relative path starts at [`HOME`].
    pub fn read(&self, path: &str) -> String {
        self.on_host(|| fs::read_to_string(Path::new(HOME).join(path)))
            .unwrap_or_else(|error| panic!("read {path}: {error}"))
    }

    /// Whether a path exists. A relative one starts at [`HOME`].
    pub fn exists(&self, path: &str) -> bool {
        self.on_host(|| Path::new(HOME).join(path).exists())
    }

    /// Makes one of the machine's folders writable, with the changes kept inside the lab.
    pub fn overlay(&self, folder: &str) {
        self.on_host(|| files::overlay(folder));
    }

    /// The cgroup in which every command starts.
    pub fn cgroup(&self) -> &Path {
        self.cgroup.path()
    }

    /// Gives that cgroup to the ordinary user, as systemd does in a desktop session.
    pub fn delegate_cgroup(&self) {
        let list = self.cgroup().join("cgroup.procs");
        std::os::unix::fs::chown(list, Some(crate::plan::USER_ID), None)
            .expect("delegate a cgroup");
    }

    /// The cgroups that were made below the lab's.
    pub fn inner_cgroups(&self) -> Vec<PathBuf> {
        cgroup::descendants(self.cgroup())
    }

    /// The lab's processes whose executable has this file name.
    pub fn processes(&self, executable: &str) -> Vec<Pid> {
        let runs_it = |pid: &Pid| {
            fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path.ends_with(executable))
        };
        self.all_processes().into_iter().filter(runs_it).collect()
    }

    pub fn all_processes(&self) -> Vec<Pid> {
        cgroup::processes(self.cgroup())
    }

    /// Where the servers write what they receive. Hand it to further ones from [`crate::servers`].
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Keeps servers running for as long as the lab.
    pub fn keep(&self, services: impl IntoIterator<Item = Service>) {
        self.services.lock().unwrap().extend(services);
    }

    /// What the servers have received since the last call.
    pub fn take_received(&self) -> Received {
        self.journal.take()
    }

    /// Every query that dnsmasq has had, as `A listed.example`.
    pub fn dns_queries(&self) -> Vec<String> {
        dnsmasq::queries(self)
    }

    /// Points the host's `resolv.conf` at a server that answers as `script` says. Its questions
    /// show in [`Lab::take_received`].
    pub fn mock_dns(&self, script: impl Fn(&Question) -> Reply + Send + Sync + 'static) {
        self.keep(self.on_world(|| mock_dns::serve(script, &self.journal)));
        self.write("/etc/resolv.conf", format!("nameserver {MOCK_DNS}\n"));
    }

    /// Starts to record every frame that leaves the host.
    pub fn tap(&self) -> Tap {
        Tap::start(self)
    }
}
