//! The control socket, through which the sandbox's owner and root watch it and change its policy.

use super::lines::Lines;
use super::protocol::{Reply, Request, Status, Target};
use super::worker::{ACCEPT_PAUSE, Worker};
use super::worker_process::Post;
use super::{cut, events, journal};
use crate::host::{cgroup::Cgroup, process};
use crate::policy::PolicyText;
use crate::record::{Event, Record, Traffic};
use crate::registry;
use anyhow::{Context, Result, ensure};
use egress_common::event::Process;
use egress_common::{Decision, Reason};
use nix::unistd::{Pid, getpid};
use std::rc::Rc;
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{broadcast::error::RecvError, mpsc::UnboundedSender};
use tokio::task::spawn_local;

/// A `connect` that read the old policy may not show among the sockets until a moment later.
const SECOND_CUT_DELAY: Duration = Duration::from_millis(50);

struct Control {
    worker: Rc<Worker>,
    /// The parts that never change.
    status: Status,
    detach: UnboundedSender<u32>,
}

pub fn serve(
    worker: Rc<Worker>,
    post: &Post,
    detach: UnboundedSender<u32>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let listener = std::os::unix::net::UnixListener::from(post.control.try_clone()?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let status = Status {
        id: post.id.clone(),
        label: post.spec.label.clone(),
        owner: post.spec.owner,
        cgroup: post.cgroup.clone(),
        attached: matches!(post.spec.target, Target::Running { .. }),
        gaps: post.spec.target.gaps().to_vec(),
        audit: false,
        started: post.started,
        keeper_pid: post.keeper.as_raw(),
        worker_pid: getpid().as_raw(),
        rules: 0,
        grants: 0,
        decisions: Vec::new(),
        lost: 0,
        origin: post.spec.origin.clone(),
    };
    let control = Rc::new(Control { worker, status, detach });
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(control.clone().attend(stream))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    })
}

impl Control {
    async fn attend(self: Rc<Self>, stream: UnixStream) -> Result<()> {
        let uid = self.authorise(&stream);
        let mut client = Lines::new(stream);
        let uid = match uid {
            Ok(uid) => uid,
            Err(error) => return client.send(&Reply::Failed(format!("{error:#}"))).await,
        };
        let request = client.receive().await;
        self.worker.catch_up();
        let reply = match request {
            Ok(Request::Log { follow }) => return self.send_log(client, follow).await,
            Ok(Request::Detach) if self.status.attached && uid == 0 => {
                self.detach.send(uid)?;
                client.send(&Reply::Done).await?;
                // The connection closes with this process, once the programs are off.
                return std::future::pending().await;
            }
            request => request.and_then(|request| self.answer(request, uid)),
        };
        // Relayed connections cut themselves, and must have done so when the caller hears back.
        tokio::task::yield_now().await;
        client.send(&reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}")))).await
    }

    /// No sandbox can reach this socket unless a rule or a mount has opened the way. This holds
    /// even then.
    fn authorise(&self, stream: &UnixStream) -> Result<u32> {
        let peer = stream.peer_cred()?;
        ensure!(
            [0, self.status.owner].contains(&peer.uid()),
            "this sandbox belongs to another user"
        );
        let pid =
            peer.pid().filter(|pid| *pid != 0).context("the caller is in another PID namespace")?;
        let cgroup = process::cgroup_name(Pid::from_raw(pid))?;
        let is_in_a_command = cgroup
            .iter()
            .filter_map(|part| part.to_str()?.strip_prefix("egress-"))
            .any(|id| registry::owner(id).is_some());
        let is_in_this =
            self.status.attached && Cgroup::locate(&cgroup)?.starts_with(&self.status.cgroup);
        ensure!(!is_in_a_command && !is_in_this, "a sandbox cannot be controlled from inside one");
        Ok(peer.uid())
    }

    fn answer(&self, request: Request, uid: u32) -> Result<Reply> {
        let worker = &self.worker;
        let policy = worker.policy();
        match request {
            Request::Status => Ok(Reply::Status(Box::new(self.status()))),
            Request::Pending => {
                Ok(Reply::Pending(worker.gate.iter().flat_map(|gate| gate.pending()).collect()))
            }
            Request::Answer { code, choice } => {
                worker
                    .gate
                    .as_ref()
                    .context("this sandbox was not started with --ask")?
                    .answer(worker, &code, choice, uid)?;
                Ok(Reply::Done)
            }
            Request::Allow(added) => {
                ensure!(
                    added.allow_unix.is_empty(),
                    "unix sockets are fixed when a sandbox starts"
                );
                let mut text = policy.text().clone();
                let change =
                    [&added.allow[..], &added.allow_private, &added.listen].concat().join(",");
                text.allow.extend(added.allow);
                text.allow_private.extend(added.allow_private);
                text.listen.extend(added.listen);
                self.change(text, uid, format!("allow {change}"))
            }
            Request::Revoke(rules) => {
                let mut text = policy.text().clone();
                ensure!(
                    text.remove_allow(&rules)?,
                    "the policy has no such allow rule: name it as the policy does"
                );
                self.change(text, uid, format!("revoke {rules}"))
            }
            Request::RefusedSocket { name, pid, command } => {
                let blank = events::blank(
                    worker,
                    Decision::Deny(Reason::UnixSocket),
                    Traffic::Unix,
                    &Process::default(),
                    Duration::ZERO,
                );
                worker.journal.borrow_mut().decision(Record {
                    name: Some(name),
                    pid,
                    command: Some(command),
                    ..blank
                });
                Ok(Reply::Done)
            }
            Request::Reload(text) => self.change(*text, uid, "reload".to_owned()),
            Request::Detach | Request::Log { .. } => {
                anyhow::bail!("only root can detach, and only what was attached")
            }
        }
    }

    fn change(&self, text: PolicyText, uid: u32, change: String) -> Result<Reply> {
        let policy = self.worker.policy();
        let old = policy.text();
        ensure!(
            (&text.allow_unix, &text.write, &text.hide) == (&old.allow_unix, &old.write, &old.hide),
            "allow_unix, write and hide are fixed when a sandbox starts: give the same ones again"
        );
        self.worker.change_policy(text, uid, change)?;
        let worker = self.worker.clone();
        spawn_local(async move {
            tokio::time::sleep(SECOND_CUT_DELAY).await;
            cut::disallowed(&worker)
        });
        let cut = cut::disallowed(&self.worker)
            .context("the policy has changed, but open connections remain")?;
        Ok(Reply::Changed { cut })
    }

    fn status(&self) -> Status {
        let (enforcer, journal) = (self.worker.enforcer.borrow(), self.worker.journal.borrow());
        let text = enforcer.policy.text();
        Status {
            audit: text.audit,
            rules: [&text.allow, &text.deny, &text.allow_private, &text.listen]
                .map(Vec::len)
                .iter()
                .sum(),
            grants: enforcer.grants.live_count(),
            decisions: journal.counts(),
            lost: journal.lost,
            ..self.status.clone()
        }
    }

    async fn send_log(&self, mut client: Lines, follow: bool) -> Result<()> {
        let recent = self.worker.journal.borrow().recent();
        let lines = follow.then(|| self.worker.journal.borrow_mut().follow());
        client.send(&Reply::Done).await?;
        for line in recent {
            client.send_line(&line).await?;
        }
        let Some(mut lines) = lines else { return Ok(()) };
        loop {
            match lines.recv().await {
                Ok(line) => client.send_line(&line).await?,
                Err(RecvError::Lagged(count)) => {
                    client.send(&journal::milestone(&self.status.id, Event::Lost { count })).await?
                }
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }
}
