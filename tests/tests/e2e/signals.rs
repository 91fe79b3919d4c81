//! Signals, job control and the terminal. Each scene is played bare and guarded, and must end the
//! same way in both.

use std::os::unix::process::ExitStatusExt;

use egress_tests::{Job, Lab, User, wait_until};
use nix::sys::signal::{Signal, killpg};

use crate::support::*;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Waits for input in the shell itself, where a trap can interrupt it.
const IDLE: &str = "echo up; while read -r line; do echo \"got $line\"; done";

fn with_and_without_wrapper(script: &str, scene: impl Fn(&Lab, Job)) {
    let lab = Lab::with_dns_only();
    let command = ["bash", "-c", script];
    scene(&lab, lab.bare(command));
    for user in User::BOTH {
        scene(&lab, lab.guarded(NO_FLAGS, command).user(user));
    }
    wait_until("the wrapper is gone", || lab.processes("egress-run").is_empty());
    assert_nothing_left(&lab);
}

#[test]
fn death_by_signal_is_reported_as_such() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGPIPE] {
        with_and_without_wrapper(&format!("kill -{} $$; sleep 60", signal as i32), |_, job| {
            assert_eq!(job.run().status.signal(), Some(signal as i32));
        });
    }
}

#[test]
fn signals_to_the_wrapper_reach_the_command() {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    let traps = "for s in HUP INT QUIT TERM USR1 USR2; do trap \"echo SIG$s\" $s; done";
    let script = format!("{traps}; echo up; until read -rt 0.1; do :; done; exit 9");
    with_and_without_wrapper(&script, |_, job| {
        let mut running = job.spawn();
        running.read_until("up\n");
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            running.signal(signal);
            assert_eq!(running.read_line(), signal.as_str());
        }
        running.write_line("");
        running.finish().assert_code(9);
    });
}

#[test]
fn a_signal_to_the_process_group_ends_the_command() {
    with_and_without_wrapper(IDLE, |_, job| {
        let mut running = job.spawn();
        running.read_until("up");
        killpg(running.pid(), Signal::SIGTERM).unwrap();
        assert_eq!(running.wait().signal(), Some(libc::SIGTERM));
    });
}

#[test]
fn the_command_has_the_terminal() {
    let script = format!("[ -t 0 -a -t 1 -a -t 2 ] && echo direct > /dev/tty; {IDLE}");
    with_and_without_wrapper(&script, |_, job| {
        let mut terminal = job.spawn_on_terminal();
        assert!(terminal.read_until("up").contains("direct"));
        terminal.type_text("words\n\x04");
        terminal.finish().assert_success().assert_stdout_has("got words");
    });
}

#[test]
fn ctrl_c_ends_the_command() {
    with_and_without_wrapper(IDLE, |_, job| {
        let mut terminal = job.spawn_on_terminal();
        terminal.read_until("up");
        terminal.type_text(CTRL_C);
        assert_eq!(terminal.finish().status.signal(), Some(libc::SIGINT));
    });
}

#[test]
fn a_command_that_catches_ctrl_c_gets_it_once_and_keeps_its_network() {
    let script = "trap 'echo caught' INT; echo up; until read -rt 0.1; do :; done; \
                  probe resolve listed.example";
    let lab = Lab::with_dns_only();
    let command = ["bash", "-c", script];
    for job in [lab.bare(command), lab.guarded(ALLOW_LISTED, command)] {
        let mut terminal = job.spawn_on_terminal();
        terminal.read_until("up");
        terminal.type_text(CTRL_C);
        terminal.read_until("caught");
        terminal.type_text("\n");
        let outcome = terminal.finish();
        outcome.assert_success();
        outcome.assert_that(outcome.stdout.matches("caught").count() == 1, "one SIGINT");
    }
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let lab = Lab::with_dns_only();
    lab.write("idle.sh", IDLE);
    for wrapper in ["", "egress-run --", "egress-run --user agent --"] {
        let shell = lab.bare(["bash", "--norc", "--noediting", "-i"]);
        let mut terminal = shell.env("PS1", "prompt> ").spawn_on_terminal();
        terminal.read_until("prompt> ");
        terminal.type_text(&format!("{wrapper} sh idle.sh\n"));
        terminal.read_until("up");
        terminal.type_text(CTRL_Z);
        terminal.read_until("Stopped");
        terminal.read_until("prompt> ");
        terminal.type_text("fg\nagain\n");
        terminal.read_until("got again");
        terminal.type_text("\x04");
        terminal.read_until("prompt> ");
        terminal.type_text("exit $?\n");
        terminal.finish().assert_success();
    }
}

#[test]
fn a_shell_inside_has_job_control() {
    with_and_without_wrapper("PS1='prompt> ' exec bash --norc --noediting -i", |_, job| {
        let mut terminal = job.spawn_on_terminal();
        terminal.read_until("prompt> ");
        terminal.type_text("probe\n");
        terminal.read_until("ready");
        terminal.type_text(CTRL_Z);
        terminal.read_until("Stopped");
        terminal.type_text("fg\nunix-pair\n");
        terminal.read_until("ok");
        terminal.type_text(CTRL_C);
        terminal.read_until("prompt> ");
        terminal.type_text("exit 5\n");
        terminal.finish().assert_code(5);
    });
}

#[test]
fn a_resize_reaches_the_command() {
    let script = "trap 'stty size; exit' WINCH; echo up; until read -rt 0.1; do :; done";
    with_and_without_wrapper(script, |_, job| {
        let mut terminal = job.spawn_on_terminal();
        terminal.read_until("up");
        terminal.resize(50, 132);
        terminal.finish().assert_stdout_has("50 132");
    });
}

#[test]
fn a_hang_up_reaches_the_command() {
    let script = "trap 'exit 3' HUP; echo up; for _ in {1..3000}; do sleep 0.1; done";
    with_and_without_wrapper(script, |_, job| {
        let mut terminal = job.spawn_on_terminal();
        terminal.read_until("up");
        assert_eq!(terminal.hang_up().wait().code(), Some(3));
    });
}
