//! A lab with quick servers: nginx, and DNS for any name.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use egress_tests::servers::{nginx, numbered_dns, web};
use egress_tests::traffic::{Finished, Protocol, Request, Traffic};
use egress_tests::{Job, Lab};

pub const CLIENT: &str = "/srv/tools/traffic";

pub struct Site {
    pub lab: Lab,
}

impl Site {
    pub fn new() -> Self {
        let site = Self { lab: Lab::with_dns_only() };
        // Otherwise closed connections would use up the ports.
        site.lab.tune_host("ipv4/tcp_max_tw_buckets", "0");
        site.lab.tune_world("ipv4/tcp_max_tw_buckets", "0");
        numbered_dns::start(&site.lab);
        site.start_nginx();
        let own = std::env::current_exe().expect("find this executable");
        site.bring(own.parent().expect("a folder"), "traffic");
        site
    }

    fn start_nginx(&self) {
        let other_port = Protocol::Tcp.port();
        let server = format!(
            r#"listen 80;
            listen {other_port};
            listen 443 ssl;
            sendfile on;
            ssl_protocols TLSv1.3;
            ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            ssl_session_tickets off;
            location / {{ return 200 "hello\n"; }}"#
        );
        nginx::start_with(&self.lab, &server);
    }

    /// Serves that many zeros, and gives their path in a URL.
    pub fn serve_zeros(&self, mebibytes: u32) -> String {
        let file = format!("{}/{mebibytes}", web::FILES);
        self.lab.write(&file, "");
        let grown = self.lab.on_world(|| File::create(file)?.set_len(u64::from(mebibytes) << 20));
        grown.expect("make a sparse file");
        format!("/files/{mebibytes}")
    }

    /// Copies `name` from one of the machine's folders into `/srv/tools`.
    pub fn bring(&self, folder: &Path, name: &str) {
        let archive = Command::new("tar").arg("-cC").arg(folder).arg(name).output();
        let archive = archive.expect("run tar");
        assert!(archive.status.success(), "{}", String::from_utf8_lossy(&archive.stderr));
        let unpack = self.lab.bare(["sh", "-c", "mkdir -p /srv/tools && tar -xC /srv/tools"]);
        unpack.input(archive.stdout).run().assert_success();
    }

    pub fn client(&self) -> Job {
        self.lab.bare([CLIENT])
    }

    pub fn shell(&self) -> Shell {
        Shell(Traffic::start(self.client()))
    }

    /// The id of the lab's one sandbox.
    pub fn sandbox_id(&self) -> String {
        let listing = self.lab.bare(["egress", "ps", "--json"]).run();
        let status: serde_json::Value =
            serde_json::from_str(&listing.assert_success().stdout).expect("one sandbox");
        status["id"].as_str().expect("an id").into()
    }
}

/// Runs commands in a lab and times them. A command is its words, with spaces between.
pub struct Shell(pub Traffic);

impl Shell {
    pub fn run(&mut self, command: &str, input: Option<&str>, expected_code: i32) -> Finished {
        let words = command.split_whitespace().map(Into::into).collect();
        let finished: Finished = self.0.ask(&Request::Run { words, input: input.map(Into::into) });
        assert_eq!(finished.code, Some(expected_code), "`{command}`: {}", finished.stderr);
        finished
    }

    pub fn time(&mut self, command: &str) -> Duration {
        self.run(command, None, 0).took
    }
}
