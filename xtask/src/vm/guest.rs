//! The guests, and which tests belong in each.

const OLDEST_SERIES: &str = "6.1";
pub const NEWEST_SERIES: &str = "6.12";

/// Test modules that need a booted system.
const SERVICE_MODULES: &[&str] = &["containers", "guest"];

/// Its floods would take too long under emulation.
const HOST_ONLY_MODULE: &str = "load";

/// What the network programs must stop on every kernel, and what depends most on it to work.
const NETWORK: &[&str] = &[
    "addresses",
    "dns_answers::a_listed_name_that_points_inward_is_refused",
    "dns_answers::a_reply_comes_from_whichever_server_was_asked",
    "dns_answers::internal_addresses_are_dropped_from_a_mixed_answer",
    "dns_leaks",
    "http::another_sites_name_gets_a_403_with_the_reason_and_the_flag",
    "inbound",
    "lent_pages",
    "netem",
    "rules::a_listed_host_is_shut_on_other_ports_and_protocols",
    "rules::an_empty_policy_denies_everything",
    "tls",
];
/// The ways round, which are shut differently with and without the BPF LSM.
const CONFINEMENT: &[&str] = &[
    "attach::a_target_with_no_seccomp_filter_is_refused_unless_the_kernel_can_shut_its_other_sockets",
    "confinement",
    "doctor",
    "enforcer_failure",
    "guest_sockets",
    "nesting",
    "sockets",
    "unix_sockets",
];
/// Emulation is slow, so the oldest kernel alone runs these as well.
const AND_THE_WRAPPER: &[&str] = &["files", "signals"];

pub struct Guest {
    pub name: &'static str,
    pub kernel_series: &'static str,
    /// Ubuntu builds the BPF security module in, but leaves it off.
    pub bpf_lsm: bool,
    pub init: Init,
    /// The modules and single tests that it runs, unless all that suit its init are asked for.
    usual: &'static [&'static [&'static str]],
}

pub enum Init {
    /// A shell script, for the tests that bring their own lab.
    Bare,
    /// Debian's systemd and its services.
    Systemd,
}

/// The slowest come first, so that the processors run out of work at about the same time.
pub static GUESTS: [Guest; 6] = [
    Guest {
        name: "systemd",
        kernel_series: NEWEST_SERIES,
        bpf_lsm: true,
        init: Init::Systemd,
        usual: &[SERVICE_MODULES],
    },
    Guest {
        name: "6.1",
        kernel_series: OLDEST_SERIES,
        bpf_lsm: true,
        init: Init::Bare,
        usual: &[NETWORK, CONFINEMENT, AND_THE_WRAPPER],
    },
    Guest {
        name: "6.12",
        kernel_series: NEWEST_SERIES,
        bpf_lsm: true,
        init: Init::Bare,
        usual: &[NETWORK, CONFINEMENT],
    },
    Guest {
        name: "no-bpf-lsm",
        kernel_series: NEWEST_SERIES,
        bpf_lsm: false,
        init: Init::Bare,
        usual: &[CONFINEMENT, &["addresses"]],
    },
    Guest {
        name: "systemd-no-bpf-lsm",
        kernel_series: NEWEST_SERIES,
        bpf_lsm: false,
        init: Init::Systemd,
        usual: &[&["guest"]],
    },
    Guest {
        name: "6.1-no-bpf-lsm",
        kernel_series: OLDEST_SERIES,
        bpf_lsm: false,
        init: Init::Bare,
        usual: &[&["guest_sockets", "sockets", "unix_sockets"]],
    },
];

impl Guest {
    pub fn runs(&self, test: &str, all: bool) -> bool {
        let module = test.split_once("::").map_or("", |(module, _)| module);
        let is_usual = self.usual.concat().iter().any(|entry| [module, test].contains(entry));
        let suits_init = SERVICE_MODULES.contains(&module) == matches!(self.init, Init::Systemd);
        suits_init && module != HOST_ONLY_MODULE && (all || is_usual)
    }

    /// What the tests are told about the guest that they run in.
    pub fn environment(&self) -> Vec<(&'static str, &'static str)> {
        let mut variables = vec![("EGRESS_TEST_GUEST", self.name)];
        // This kernel then has no way to tell a unix socket inside from one outside.
        if !self.bpf_lsm && self.kernel_series == OLDEST_SERIES {
            variables.push(("EGRESS_TEST_UNIX_CLOSED", "1"));
        }
        variables
    }
}
