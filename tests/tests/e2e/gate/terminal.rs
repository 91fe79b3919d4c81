//! The prompt at the terminal.

use super::*;
use crate::daemon::start_daemon;
use crate::support::grant_sudo;
use egress_tests::{Terminal, User, unix_sockets_are_closed};

const READY: &str = "\r\n> ";
const FETCH: &str = "curl -sS https://unlisted.example/";

fn on_terminal(lab: &Lab, script: &str) -> Terminal {
    asking(lab, &[], &["bash", "-c", script]).spawn_on_terminal()
}

/// Waits for the prompt, and gives its request.
#[track_caller]
fn prompted(lab: &Lab, terminal: &mut Terminal) -> Request {
    terminal.read_until("asks to reach");
    let shown = terminal.read_until(READY);
    let request = request_for(lab, UNLISTED);
    assert!(shown.contains(&request.code) && shown.contains(&request.link), "{shown}");
    request
}

#[test]
fn the_code_allows_once_or_for_the_run() {
    let lab = Lab::new();
    let mut terminal = on_terminal(&lab, &[FETCH; 3].join(" && "));
    for term in ["", " run"] {
        let request = prompted(&lab, &mut terminal);
        terminal.type_text(&format!("{}{term}\r", request.code));
    }
    terminal.finish().assert_success();
    assert_eq!(lab.take_received().hosts(), [UNLISTED; 3]);
}

#[test]
fn an_ordinary_user_is_asked_through_sudo_and_through_the_daemon() {
    let lab = Lab::new();
    let assert_asked = || {
        let run = lab.bare(["egress-run"]).args(ASK).args(["--"]).args(FETCH.split(' '));
        let mut terminal = run.user(User::Ordinary).spawn_on_terminal();
        let request = prompted(&lab, &mut terminal);
        terminal.type_text(&format!("{}\r", request.code));
        terminal.finish().assert_success().assert_stdout_has(GREETING);
    };
    grant_sudo(&lab);
    assert_asked();
    lab.write("/etc/sudoers", "");
    let _daemon = start_daemon(&lab, &[]);
    assert_asked();
}

#[test]
fn n_or_ctrl_c_refuses_and_the_command_goes_on_with_its_terminal() {
    let lab = Lab::new();
    for keys in ["n\r", "\x03"] {
        let script =
            format!("before=$(stty -g); {FETCH}; echo next; read line; [ $before = $(stty -g) ]");
        let mut terminal = on_terminal(&lab, &script);
        prompted(&lab, &mut terminal);
        terminal.type_text(keys);
        terminal.read_until("next");
        terminal.type_text("\r");
        terminal.finish().assert_success().assert_denied("not-listed");
    }
    lab.take_received().assert_nothing();
}

#[test]
fn an_answer_from_elsewhere_ends_the_prompt() {
    let lab = Lab::new();
    let mut terminal = on_terminal(&lab, FETCH);
    let request = prompted(&lab, &mut terminal);
    egress(&lab, &["approve", &request.code]).assert_success();
    terminal.finish().assert_success().assert_stdout_has(GREETING);
}

#[test]
fn no_answer_ends_the_prompt_and_denies() {
    let lab = Lab::new();
    let sandbox = lab.guarded(["--ask", "--ask-timeout", "1"], FETCH.split(' '));
    sandbox.spawn_on_terminal().finish().assert_failure().assert_denied("not-listed");
}

#[test]
fn the_sandbox_can_neither_draw_nor_read_while_the_prompt_shows() {
    let lab = Lab::new();
    let script = format!(
        "cat /dev/tty > overheard & for _ in {{1..20000}}; do echo scribble; sleep 0.01; done & {FETCH}"
    );
    let mut terminal = on_terminal(&lab, &script);
    let request = prompted(&lab, &mut terminal);
    let state = std::fs::read_to_string(lab.inner_cgroups()[0].join("cgroup.freeze"));
    assert_eq!(state.expect("read the sandbox's state"), "1\n");
    terminal.type_text(&format!("{}\r", request.code));
    let meanwhile = terminal.read_until("allowed once");
    assert!(!meanwhile.contains("scribble"), "{meanwhile}");
    terminal.finish().assert_success();
    assert_eq!(lab.read("overheard"), "");
}

#[test]
fn type_ahead_stray_keys_and_the_terminals_replies_answer_nothing() {
    let lab = Lab::new();
    let mut terminal = on_terminal(&lab, &format!("until [ -e go ]; do sleep 0.05; done; {FETCH}"));
    terminal.type_text("n\ry\r");
    terminal.read_until("y\r\n");
    lab.write("go", "");
    let request = prompted(&lab, &mut terminal);
    for stray in ["\r", "y\r", "yes\r", "000000\r", "run\r"] {
        terminal.type_text(stray);
        terminal.read_until("\n> ");
    }
    // Status, position, and a title and a colour that the sandbox could have chosen.
    terminal.type_text("\x1b[0n\x1b[24;1R\x1b]l\rn\r\x1b\\\x1b]11;rgb:0/0/0\x07");
    terminal.type_text(&request.code);
    assert_eq!(terminal.read_until(&request.code), "");
    assert_unanswered(&lab, &request);
    terminal.type_text("\r");
    terminal.finish().assert_success().assert_stdout_has(GREETING);
}

#[track_caller]
fn assert_prompts_after(lab: &Lab, mischief: &str) {
    let mut terminal = on_terminal(lab, &format!("{mischief}\n{FETCH}"));
    let request = prompted(lab, &mut terminal);
    terminal.type_text(&format!("{}\r", request.code));
    terminal.finish().assert_success().assert_stdout_has(GREETING);
}

#[test]
fn connecting_in_a_tight_loop_cannot_hold_off_the_prompt() {
    let loops = format!(
        "for n in 1 2 3 4; do
             (touch $n; for _ in {{1..500000}}; do : < /dev/tcp/{UNLISTED_V4}/443; done) 2> /dev/null &
         done
         until [ -e 1 -a -e 2 -a -e 3 -a -e 4 ]; do sleep 0.05; done"
    );
    assert_prompts_after(&Lab::new(), &loops);
}

#[test]
fn a_connect_that_never_returns_cannot_hold_off_the_prompt() {
    // Nothing accepts, so the second connection waits for room for ever.
    let stuck = "python3 -c 'from socket import *
server, first, second = (socket(AF_UNIX) for _ in range(3))
server.bind(\"full\"); server.listen(0); first.connect(\"full\")
open(\"begun\", \"w\"); second.connect(\"full\")' &
until [ -e begun ] || ! kill -0 $!; do sleep 0.05; done";
    let lab = Lab::new();
    assert_prompts_after(&lab, stuck);
    assert_eq!(lab.exists("begun"), !unix_sockets_are_closed());
}

#[test]
fn stopping_the_terminals_output_cannot_hold_off_the_prompt() {
    assert_prompts_after(&Lab::new(), "python3 -c 'from termios import *; tcflow(1, TCOOFF)'");
}

#[test]
fn control_characters_in_a_process_name_stay_text() {
    let lab = Lab::new();
    let mut terminal = asking(&lab, &[], &HOSTILE_NAME).spawn_on_terminal();
    let shown = terminal.read_until(READY);
    assert!(shown.contains(HOSTILE_NAME_AS_TEXT) && !shown.contains("\x1b[2J"), "{shown:?}");
}
