//! The example in `docs/compose`.

use egress_tests::plan::*;
use egress_tests::wait_until;

use super::host::{EXAMPLE, Host, IMAGE_FILE};

#[test]
#[ignore = "needs the systemd guest"]
fn the_example_runs_and_outlives_a_restart_of_containerd() {
    let host = Host::join_lab();
    let lab = &host.0.lab;
    for (image, port) in [("my-agent", 8080), ("my-database", 5432)] {
        let server = format!(r#"CMD ["busybox", "httpd", "-f", "-p", "{port}"]"#);
        let import = host.job("docker import --change").args([&server, IMAGE_FILE, image]);
        import.run().assert_success();
    }
    let compose = host.job("docker-compose --project-name example --file");
    // Its own minute is not enough under emulation.
    let compose = compose.env("COMPOSE_HTTP_TIMEOUT", "300");
    compose.args([&format!("{EXAMPLE}/compose.yaml"), "up", "--detach"]).run().assert_success();

    let script = format!(
        "busybox wget -qO- http://{LISTED}/
        busybox wget -qO- http://db:5432/ 2>&1
        busybox wget -qO- http://{UNLISTED}/ 2>&1
        busybox wget -qO- http://{METADATA_V4}/ 2>&1
        busybox grep CapBnd /proc/self/status"
    );
    let exec = |flags: &str| {
        let outcome = host.job(&format!("docker exec {flags} busybox sh -c")).args([&script]).run();
        outcome.assert_stdout_has("hello from listed.example").assert_stdout_has("404 Not Found");
        let bounding = outcome.stdout.split_whitespace().last().unwrap_or_default();
        let has_net_raw =
            u64::from_str_radix(bounding, 16).expect("a set of capabilities") & 1 << 13;
        (lab.take_received().hosts().join(" "), has_net_raw != 0)
    };
    assert_eq!(exec("example_db_1"), (format!("{LISTED} {UNLISTED} {METADATA_V4}"), true));
    assert_eq!(exec("example_agent_1"), (LISTED.to_owned(), false));
    lab.in_world(["probe"]).probe().expect(format!("get {HOST_V4}:8080"), "404");

    host.run("systemctl restart containerd");
    wait_until("Docker has found containerd again", || {
        host.job("docker exec example_agent_1 busybox true").run().status.success()
    });
    assert_eq!(exec("--privileged example_agent_1"), (LISTED.to_owned(), false));
    host.run("docker rm --force example_agent_1 example_db_1");
}
