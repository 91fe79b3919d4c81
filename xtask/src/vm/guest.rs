//! The guests, and which tests belong in each.

pub const NEWEST_SERIES: &str = "6.12";

/// Test modules that need a booted system.
const SERVICE_MODULES: &[&str] = &["containers", "daemon", "guest"];

pub struct Guest {
    pub name: &'static str,
    pub kernel_series: &'static str,
    /// Ubuntu builds the BPF security module in, but leaves it off.
    pub bpf_lsm: bool,
    pub init: Init,
}

pub enum Init {
    /// A shell script, which runs the tests that bring their own lab.
    Bare,
    /// Debian's systemd and its services, for these test modules.
    Systemd(&'static [&'static str]),
}

/// The slowest come first, so that the processors run out of work at about the same time.
pub static GUESTS: [Guest; 5] = [
    Guest { name: "6.1", kernel_series: "6.1", bpf_lsm: true, init: Init::Bare },
    Guest { name: "6.12", kernel_series: NEWEST_SERIES, bpf_lsm: true, init: Init::Bare },
    Guest { name: "no-bpf-lsm", kernel_series: NEWEST_SERIES, bpf_lsm: false, init: Init::Bare },
    Guest {
        name: "systemd",
        kernel_series: NEWEST_SERIES,
        bpf_lsm: true,
        init: Init::Systemd(SERVICE_MODULES),
    },
    Guest {
        name: "systemd-no-bpf-lsm",
        kernel_series: NEWEST_SERIES,
        bpf_lsm: false,
        init: Init::Systemd(&["guest"]),
    },
];

impl Guest {
    pub fn runs_module(&self, module: &str) -> bool {
        match self.init {
            Init::Bare => !SERVICE_MODULES.contains(&module),
            Init::Systemd(modules) => modules.contains(&module),
        }
    }

    /// What the tests are told about the guest that they run in.
    pub fn environment(&self) -> Vec<(&'static str, &'static str)> {
        let mut variables = vec![("EGRESS_TEST_GUEST", self.name)];
        if !self.bpf_lsm {
            variables.push(("EGRESS_TEST_NO_BPF_LSM", "1"));
        }
        variables
    }
}
