//! The ways to limit egress that are compared, each set up as its users would.
//!
//! Each has a lab of its own, because connection tracking slows a whole network namespace.

use std::fmt;

use egress_tests::plan::{LISTED, MOCK_DNS, UNLISTED, WILD};
use egress_tests::traffic::{Protocol, Traffic};
use egress_tests::{Job, User, wait_until};
use nix::unistd::Pid;
use serde_json::json;

use crate::Options;
use crate::site::{CLIENT, Site};

const SQUID_PORT: u16 = 3128;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    None,
    Egress,
    /// The kernel programs alone, with no seccomp filter or init.
    Attached,
    /// Under `@self`. Without the BPF LSM, each connect then goes through the sandbox's init.
    Nesting,
    Nftables,
    Squid,
    #[value(alias = "srt")]
    SandboxRuntime,
}

impl Kind {
    /// Whether the client does its own lookups, where a proxy would do them for it.
    pub fn is_direct(self) -> bool {
        matches!(self, Self::None | Self::Egress | Self::Attached | Self::Nesting | Self::Nftables)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::None => "no enforcement",
            Self::Egress => "egress",
            Self::Attached => "egress attach",
            Self::Nesting => "egress under @self",
            Self::Nftables => "nftables + dnsmasq",
            Self::Squid => "Squid",
            Self::SandboxRuntime => "sandbox-runtime",
        })
    }
}

/// A client that may reach [`LISTED`] and the names below [`WILD`].
pub struct Contender {
    pub label: String,
    pub client: Traffic,
    pub site: Site,
    servers: Vec<Pid>,
}

impl Contender {
    pub fn start(kind: Kind, options: &Options) -> Self {
        Self::start_with(kind.to_string(), kind != Kind::None, |site| match kind {
            Kind::None => site.client(),
            Kind::Egress => egress(site, &[]),
            Kind::Attached => attached(site),
            Kind::Nesting => egress(site, &["--allow", "@self"]).user(User::Ordinary),
            Kind::Nftables => nftables(site),
            Kind::Squid => squid(site),
            Kind::SandboxRuntime => site.lab.bare(sandbox_runtime(site, options)).args([CLIENT]),
        })
    }

    /// Checks that the client gets through, and that what claims to enforce does.
    pub fn start_with(label: String, enforces: bool, client: impl FnOnce(&Site) -> Job) -> Self {
        let site = Site::new();
        let servers = site.lab.all_processes();
        let mut client = Traffic::start(client(&site));
        for protocol in [Protocol::Tcp, Protocol::Tls, Protocol::Http] {
            let serves = format!("{label} lets {protocol:?} through");
            wait_until(&serves, || client.fetch(protocol, LISTED).is_ok());
            let refused = client.fetch(protocol, UNLISTED).is_err();
            assert_eq!(refused, enforces, "{label}, {protocol:?} to an unlisted host");
        }
        Self { label, client, site, servers }
    }

    /// The processes that enforce.
    pub fn processes(&self) -> Vec<Pid> {
        let others = [&self.servers[..], &self.site.lab.processes("traffic")].concat();
        self.site.lab.all_processes().into_iter().filter(|pid| !others.contains(pid)).collect()
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.label)
    }
}

pub fn egress_rules() -> String {
    format!("{LISTED},{LISTED}:{},*.{WILD}", Protocol::Tcp.port())
}

/// The default settings, and a log.
pub fn egress(site: &Site, more_flags: &[&str]) -> Job {
    site.lab.guarded([&["--allow", &egress_rules()], more_flags].concat(), [CLIENT])
}

/// With `--partial`, because the client is root and shares the lab's files.
fn attached(site: &Site) -> Job {
    let cgroup = site.lab.cgroup().join("attached");
    std::fs::create_dir(&cgroup).expect("make a cgroup");
    let flags = ["--partial", "--log", "attached.jsonl", "--allow", &egress_rules(), "--cgroup"];
    site.lab.bare(["egress", "attach"]).args(flags).args([&cgroup]).run().assert_success();
    let enter = format!("echo 0 > {}/cgroup.procs && exec {CLIENT}", cgroup.display());
    site.lab.bare(["sh", "-c", &enter])
}

fn nftables(site: &Site) -> Job {
    let other_port = Protocol::Tcp.port();
    let rules = format!(
        "table inet filter {{
            set allowed {{ type ipv4_addr; }}
            chain output {{
                type filter hook output priority filter; policy drop;
                ct state established,related accept
                oif lo accept
                ip daddr {MOCK_DNS} udp dport 53 accept
                ip daddr @allowed tcp dport {{ 80, 443, {other_port} }} accept
                reject
            }}
        }}\n"
    );
    site.lab.write("nftables.conf", rules);
    site.lab.bare(["nft", "-f", "nftables.conf"]).run().assert_success();
    let settings = format!(
        "no-resolv
        pid-file=
        bind-interfaces
        listen-address=127.0.0.1
        local=/#/
        server=/{LISTED}/{WILD}/{MOCK_DNS}
        nftset=/{LISTED}/{WILD}/4#inet#filter#allowed\n"
    );
    site.lab.write("dnsmasq.conf", settings);
    site.lab.bare(["dnsmasq", "-C", "dnsmasq.conf"]).run().assert_success();
    site.lab.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
    site.client()
}

fn squid(site: &Site) -> Job {
    let settings = format!(
        "http_port 127.0.0.1:{SQUID_PORT}
        acl listed dstdomain -n {LISTED} .{WILD}
        http_access allow listed
        http_access deny all
        cache deny all
        access_log stdio:/tmp/access.log
        cache_log /tmp/cache.log
        pid_filename none
        pinger_enable off
        max_filedescriptors 4096\n"
    );
    site.lab.write("squid.conf", settings);
    drop(site.lab.bare(["squid", "-N", "-f", "squid.conf"]).spawn());
    site.client().env("http_proxy", format!("http://127.0.0.1:{SQUID_PORT}"))
}

/// Installs it in the lab, and gives the words that go before a command.
pub fn sandbox_runtime(site: &Site, options: &Options) -> [&'static str; 4] {
    site.bring(&options.sandbox_runtime, "node_modules");
    let settings = json!({
        "network": {"allowedDomains": [LISTED, format!("*.{WILD}")], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    });
    site.lab.write("srt.json", settings.to_string());
    ["/srv/tools/node_modules/.bin/srt", "--settings", "srt.json", "--"]
}
