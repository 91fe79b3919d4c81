//! Finds the cgroup of a container or a unit by asking whatever runs it.

use crate::host::cgroup::Cgroup;
use crate::text::Printable;
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::Pid;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const ENGINES: [&str; 2] = ["docker", "podman"];

pub fn container(name: &str) -> Result<PathBuf> {
    let mut answers = Vec::new();
    for engine in ENGINES {
        let format = "--format={{.State.Pid}} {{.Id}}";
        match ask(engine, &["container", "inspect", format], name) {
            Ok(answer) => {
                return container_cgroup(&answer)
                    .with_context(|| format!("{engine}'s container {}", Printable(name)));
            }
            Err(error) => answers.push(error.to_string()),
        }
    }
    bail!("cannot find a container called {} ({})", Printable(name), answers.join("; "))
}

fn container_cgroup(answer: &str) -> Result<PathBuf> {
    let parsed = answer.split_once(' ').and_then(|(pid, id)| Some((pid.parse().ok()?, id)));
    let (pid, id) = parsed.with_context(|| format!("unexpected answer `{}`", Printable(answer)))?;
    ensure!(pid != 0, "it is not running");
    let inner = Cgroup::of_process(Pid::from_raw(pid))?;
    outermost_named(inner.path(), id)
        .map(Path::to_owned)
        .context("it has no cgroup of its own in the version 2 hierarchy of this machine")
}

/// A container's first process may have moved to a cgroup further down. And where an engine makes
/// none, the process is in a cgroup that it shares with the engine.
fn outermost_named<'a>(cgroup: &'a Path, id: &str) -> Option<&'a Path> {
    let is_named =
        |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(id));
    cgroup.ancestors().filter(is_named).last()
}

pub fn unit(name: &str) -> Result<PathBuf> {
    let answer = ask("systemctl", &["show", "--property=LoadState,ControlGroup"], name)?;
    let values = |key| answer.lines().filter_map(|line| line.strip_prefix(key)).collect::<Vec<_>>();
    match (&values("LoadState=")[..], &values("ControlGroup=")[..]) {
        ([] | ["not-found"], _) => bail!("systemd has no unit called {}", Printable(name)),
        ([_], [] | [""]) => bail!("the unit {} is not running", Printable(name)),
        ([_], [cgroup]) => Cgroup::locate(Path::new(cgroup)),
        _ => bail!("{} matches several units: name one", Printable(name)),
    }
}

/// Takes the cgroup's folder, or its name as `/proc/PID/cgroup` gives it.
pub fn cgroup(path: &Path) -> Result<PathBuf> {
    let found = Cgroup::open(path)
        .or_else(|error| Cgroup::locate(path).and_then(|path| Cgroup::open(&path)).or(Err(error)));
    Ok(found?.path().to_owned())
}

fn ask(program: &str, question: &[&str], name: &str) -> Result<String> {
    let ran = Command::new(program).args(question).args(["--", name]).stdin(Stdio::null()).output();
    let output = ran.map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{program} is not installed"),
        _ => anyhow!("cannot run {program}: {error}"),
    })?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    ensure!(output.status.success(), "{program} says: {}", Printable(text(&output.stderr)));
    Ok(text(&output.stdout))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_cgroup_is_the_outermost_that_bears_its_id() {
        let found = |path| outermost_named(Path::new(path), "c0ffee");
        let scope = Some(Path::new("/a.slice/docker-c0ffee.scope"));
        assert_eq!(found("/a.slice/docker-c0ffee.scope"), scope);
        assert_eq!(found("/a.slice/docker-c0ffee.scope/made-inside/c0ffee"), scope);
        assert_eq!(found("/a.slice/containerd.service"), None);
    }
}
