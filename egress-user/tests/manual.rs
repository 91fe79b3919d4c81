//! The manual's command lines that cannot be run as they stand must at least be well-formed.

#![cfg(feature = "enforce")]

use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let files = [root.to_owned(), root.join("docs")]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let pages = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    pages.map(|path| (fs::read_to_string(&path).unwrap(), path)).map(|(text, path)| (path, text))
}

#[test]
fn every_command_line_parses() {
    let mut parsed = 0;
    for (path, page) in pages() {
        let page = page.replace("\\\n", " ").replace("\"$(command -v egress)\"", "egress");
        for line in page.split("```").skip(1).step_by(2).flat_map(str::lines) {
            let line = ["$ ", "run: ", "sudo "]
                .iter()
                .fold(line.trim(), |line, lead| line.trim_start_matches(lead));
            let command = match line.split(' ').next() {
                Some("egress") => egress::cli::egress_command(),
                Some("egress-run") => egress::cli::run_command(),
                _ => continue,
            };
            let words = shlex::split(line).unwrap().into_iter();
            let words = words
                .take_while(|word| !["|", "||", "&", "&&", ">", ">>"].contains(&word.as_str()));
            if let Err(error) = command.try_get_matches_from(words) {
                panic!("{}: {line}\n{error}", path.display());
            }
            parsed += 1;
        }
    }
    assert!(parsed >= 20, "only {parsed} command lines were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(file.exists(), "{}: {target}", path.display());
            let is_it = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace('\'', "")
                    .replace(' ', "-")
                    == anchor
            };
            let has_heading = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .filter(|line| line.starts_with('#'))
                    .any(is_it)
            };
            assert!(anchor.is_empty() || has_heading(), "{}: {target}", path.display());
        }
    }
}
