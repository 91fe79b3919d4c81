//! Runs the `console` blocks of the manual, and compares what they print. There, `…` stands for
//! any text within a line.

use egress_tests::Lab;

/// Each command of a page, with the lines that follow it.
fn sessions(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut sessions: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => sessions.push((command, Vec::new())),
            None => sessions.last_mut().expect("a block starts with a command").1.push(line),
        }
    }
    sessions
}

fn matches(pattern: &str, line: &str) -> bool {
    match pattern.split_once('…') {
        None => pattern == line,
        Some((start, rest)) => line.strip_prefix(start).is_some_and(|line| {
            let mut places = line.char_indices().map(|(at, _)| at).chain([line.len()]);
            places.any(|at| matches(rest, &line[at..]))
        }),
    }
}

fn run(page: &str) {
    let (lab, sessions) = (Lab::new(), sessions(page));
    assert!(!sessions.is_empty());
    for (command, expected) in sessions {
        let outcome = lab.bare(["sh", "-c", &format!("exec 2>&1; {command}")]).run();
        let printed: Vec<_> = outcome.stdout.lines().collect();
        let all_match = expected.iter().zip(&printed).all(|(pattern, line)| matches(pattern, line));
        outcome.assert_that(all_match && printed.len() == expected.len(), &expected.join("\n"));
    }
}

#[test]
fn readme() {
    run(include_str!("../../../README.md"));
}

#[test]
fn policy() {
    run(include_str!("../../../docs/policy.md"));
}

#[test]
fn commands() {
    run(include_str!("../../../docs/commands.md"));
}

#[test]
fn ask() {
    run(include_str!("../../../docs/ask.md"));
}

#[test]
fn log() {
    run(include_str!("../../../docs/log.md"));
}

#[test]
fn ci() {
    run(include_str!("../../../docs/ci.md"));
}
