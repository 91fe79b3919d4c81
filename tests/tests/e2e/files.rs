//! `--write` and `--hide`.

use egress_tests::plan::*;
use egress_tests::{Lab, User};

/// A lab in which `user` has run `script` in the home folder.
fn lab_after(user: User, script: &str) -> Lab {
    let lab = Lab::with_dns_only();
    lab.bare(["sh", "-ec", script]).user(user).run().assert_success();
    lab
}

#[test]
fn write_confines_writes_to_its_folder() {
    for user in User::BOTH {
        let lab = lab_after(user, "mkdir work; echo kept > notes; ln -s ../notes work/link");
        let mut bare = lab.bare(["probe"]).user(user).probe();
        let mut probe = lab.guarded(["--write", "work"], ["probe"]).user(user).probe();
        probe.expect("append-file work/result done", "ok");
        probe.expect("append-file /dev/null text", "ok");
        probe.expect("read-file notes", "kept");
        for request in [
            "append-file notes text",
            "append-file work/../notes text",
            "append-file work/link text",
            "append-file /proc/self/cwd/notes text",
            "append-file new text",
            "link notes work/second-name",
            "rename new work/new",
            "remove notes",
        ] {
            probe.expect_refusal(request);
            bare.expect(request, "ok");
        }
        assert_eq!(lab.read("work/result"), "done");
    }
}

#[test]
fn write_gives_a_private_temporary_folder() {
    for user in User::BOTH {
        let lab = lab_after(user, "mkdir work");
        let outcome = lab.guarded(["--write", "work"], ["mktemp"]).user(user).run();
        outcome.assert_success();
        assert!(!lab.exists(outcome.stdout.trim()));
    }
}

#[test]
fn hide_holds_by_every_path_and_link() {
    let script = format!(
        "mkdir vault other; echo {SECRET} | tee vault/key token; echo open > other/file; \
         ln -s vault/key soft; ln -s ../vault other/folder"
    );
    for user in User::BOTH {
        let lab = lab_after(user, &script);
        let mut bare = lab.bare(["probe"]).user(user).probe();
        let mut probe = lab.guarded(["--hide", "vault,token"], ["probe"]).user(user).probe();
        probe.expect("read-file other/file", "open");
        probe.expect_refusal("link token second-name");
        probe.expect_refusal("rename token moved");
        probe.expect_refusal("rename vault moved");
        for path in [
            "token",
            "vault/key",
            "soft",
            "other/folder/key",
            "other/../vault/key",
            "/proc/self/cwd/token",
            "/proc/self/root/home/agent/token",
        ] {
            bare.expect(format!("read-file {path}"), SECRET);
            assert_ne!(probe.ask(format!("read-file {path}")), SECRET, "{path}");
        }
    }
}

#[test]
fn hide_holds_for_a_hard_link_made_before() {
    let lab = lab_after(User::Ordinary, &format!("echo {SECRET} > token; ln token second-name"));
    let read = ["cat", "second-name"];
    lab.bare(read).run().assert_stdout_has(SECRET);
    let outcome = lab.guarded(["--hide", "token"], read).user(User::Ordinary).run();
    outcome.assert_that(!outcome.stdout.contains(SECRET), "the secret to stay hidden");
}

#[test]
fn a_namespace_of_the_commands_own_undoes_neither() {
    let lab = lab_after(User::Ordinary, &format!("mkdir work view; echo {SECRET} > token"));
    let script = "echo ran; umount token; mount -o remount,bind,rw /home; mount --bind . view; \
                  cat token view/token; touch escaped view/escaped";
    let command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script];
    let sandbox = lab.guarded(["--allow", "@self", "--write", "work", "--hide", "token"], command);
    let outcome = sandbox.user(User::Ordinary).run();
    outcome.assert_stdout_has("ran");
    outcome.assert_that(!outcome.stdout.contains(SECRET) && !lab.exists("escaped"), "both to hold");
    lab.bare(command).user(User::Ordinary).run().assert_stdout_has(SECRET);
    assert!(lab.exists("escaped"));
}

#[test]
fn secrets_covers_the_home_and_working_folders() {
    let secrets = [
        ".env",
        ".netrc",
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".gnupg/secring.gpg",
        "project/.env",
        "project/.env.local",
    ];
    let lab = Lab::with_dns_only();
    secrets.iter().for_each(|path| lab.write(path, SECRET));
    lab.write("project/README", "open");
    let script = "cd project && exec egress-run --user agent --hide @secrets -- probe";
    let mut probe = lab.bare(["sh", "-c", script]).probe();
    let mut bare = lab.bare(["probe"]).user(User::Ordinary).probe();
    probe.expect("read-file README", "open");
    for request in secrets.map(|path| format!("read-file {HOME}/{path}")) {
        bare.expect(&request, SECRET);
        assert_ne!(probe.ask(&request), SECRET, "{request}");
    }
}
