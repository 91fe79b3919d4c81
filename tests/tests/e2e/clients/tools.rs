//! The tools that a coding agent reaches for.

use egress_tests::plan::*;
use egress_tests::servers::web::FILES;
use egress_tests::{Job, Lab, User};

use crate::support::*;

fn as_user(job: Job) -> Job {
    job.user(User::Ordinary)
}

/// Makes `repository.git` in the home folder, with one file, and puts it on the web servers.
pub fn publish_repository(lab: &Lab) {
    let script = "git init -q source && echo content > source/file && git -C source add file && \
                  git -C source -c user.name=Lab -c user.email=lab@lab.example commit -qm First && \
                  git clone -q --bare source repository.git && git -C repository.git update-server-info";
    as_user(lab.bare(["sh", "-c", script])).run().assert_success();
    lab.bare(["ln", "-s", HOME, FILES]).run().assert_success();
}

#[test]
fn git_clones_over_https() {
    let lab = Lab::new();
    publish_repository(&lab);
    let clone = |site: &str| {
        let url = format!("https://{site}/files/repository.git");
        as_user(lab.guarded(ALLOW_LISTED, ["git", "clone", &url, site])).run()
    };
    clone(LISTED).assert_success().assert_no_denial();
    assert_eq!(lab.read("listed.example/file"), "content\n");
    clone(UNLISTED).assert_failure().assert_denied("not-listed");
}

#[test]
fn ssh_and_git_work_on_an_allowed_port_22() {
    let lab = Lab::new();
    publish_repository(&lab);
    let keys = "mkdir -m 700 .ssh && ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519 && \
                cp .ssh/id_ed25519.pub .ssh/authorized_keys && \
                echo \"* $(cat .ssh/id_ed25519.pub)\" > .ssh/known_hosts";
    as_user(lab.bare(["sh", "-c", keys])).run().assert_success();
    let server = format!(
        "mkdir /run/sshd && /usr/sbin/sshd -f /dev/null -h {HOME}/.ssh/id_ed25519 -E /srv/sshd.log \
         -o StrictModes=no && until [ -e /run/sshd.pid ]; do sleep 0.05; done"
    );
    lab.in_world(["sh", "-c", &server]).run().assert_success();

    let work = "ssh listed.example echo logged in && git clone listed.example:repository.git copy";
    let outcome = as_user(lab.guarded(["--allow", "listed.example:22"], ["sh", "-c", work])).run();
    outcome.assert_success().assert_stdout_has("logged in").assert_no_denial();
    assert_eq!(lab.read("copy/file"), "content\n");
    let outcome = as_user(lab.guarded(ALLOW_LISTED, ["ssh", LISTED, "true"])).run();
    outcome.assert_failure().assert_denied("port-not-allowed");
}

/// Puts a package index on the web servers, and gives the command that installs from it at `site`.
pub fn publish_package(lab: &Lab, site: &str) -> String {
    const WHEEL: &str = "sample-1.0-py3-none-any.whl";
    for (file, content) in [
        ("METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
    ] {
        lab.write(&format!("sample-1.0.dist-info/{file}"), content);
    }
    lab.write("sample.py", "ANSWER = 42\n");
    let page = format!("<!DOCTYPE html><a href='{WHEEL}'>{WHEEL}</a>");
    lab.write(&format!("{FILES}/sample/index.html"), page);
    let pack =
        format!("python3 -m zipfile -c {FILES}/sample/{WHEEL} sample.py sample-1.0.dist-info");
    lab.bare(pack.split(' ')).run().assert_success();

    format!(
        "python3 -m pip --isolated install --disable-pip-version-check --cert {CA_BUNDLE} \
         --index-url https://{site}/files/ --target installed sample"
    )
}

#[test]
fn pip_installs_from_a_listed_index() {
    let lab = Lab::new();
    let install = publish_package(&lab, LISTED);
    let outcome = as_user(lab.guarded(ALLOW_LISTED, install.split(' '))).run();
    outcome.assert_success().assert_no_denial();
    assert_eq!(lab.read("installed/sample.py"), "ANSWER = 42\n");
}
