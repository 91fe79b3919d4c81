//! The worker's state, and its tasks. It has one thread, and no `RefCell` is held across an await.

use super::backlog::{self, Backlog};
use super::callers::Callers;
use super::dns::{self, Resolver};
use super::enforcer::Enforcer;
use super::events::{self, Events};
use super::gate::{self, Gate};
use super::journal::{self, Journal};
use super::lines::Lines;
use super::protocol::{FromWorker, Target, ToWorker};
use super::vigil::{self, Vigil};
use super::worker_process::Post;
use super::{control, cut, own_addresses, relay};
use crate::host::channel::Channel;
use crate::host::sock_diag::SockDiag;
use crate::policy::{Policy, PolicyText};
use crate::record::{self, Event};
use anyhow::Result;
use egress_common::maps::Service;
use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinSet, LocalSet, spawn_local};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const CATCH_UP_BATCHES: usize = 16;
/// After a failed `accept`, which mostly means that descriptors have run out.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub struct Worker {
    pub id: String,
    pub enforcer: RefCell<Enforcer>,
    pub journal: RefCell<Journal>,
    pub backlog: Backlog,
    pub vigil: Vigil,
    pub resolver: Resolver,
    pub callers: Callers,
    pub events: RefCell<Events>,
    pub gate: Option<Gate>,
    pub spares: relay::Spares,
    pub sockets: SockDiag,
    /// The kernel's map of socket marks.
    pub marks: OwnedFd,
    /// Told each time that open connections must be judged again.
    pub rejudge: watch::Sender<()>,
}

pub fn run(post: &Post, keeper: &Channel) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = LocalSet::new();
    let result = tasks.block_on(&runtime, work(post, keeper));
    // The process ends here. Dropping every grant and connection would only delay that.
    std::mem::forget((tasks, runtime));
    result
}

async fn work(post: &Post, keeper: &Channel) -> Result<()> {
    let mut keeper = Lines::copy_of(keeper.as_fd())?;
    let resolver = Resolver::new(&post.spec);
    let (enforcer, is_first) = Enforcer::start(post, resolver.hosts().clone())?;
    let (journal, feeding) = Journal::open(post)?;
    let sockets = SockDiag::open()?;
    let worker = Rc::new(Worker {
        id: post.id.clone(),
        enforcer: RefCell::new(enforcer),
        journal: RefCell::new(journal),
        backlog: Backlog::default(),
        vigil: Vigil::default(),
        resolver,
        callers: Callers::open(&post.programs.maps)?,
        events: RefCell::new(Events::open(post, &sockets)?),
        gate: Gate::new(post),
        spares: relay::Spares::default(),
        sockets,
        marks: post.programs.maps.descriptor("SOCKETS")?.try_clone_to_owned()?,
        rejudge: watch::Sender::new(()),
    });
    let (detach, mut detach_wanted) = mpsc::unbounded_channel();

    // If one of these ends, so does the worker, and the keeper starts a sound one.
    let mut vital = JoinSet::new();
    vital.spawn_local(own_addresses::follow(worker.clone())?);
    vital.spawn_local(events::follow(worker.clone()));
    vital.spawn_local(control::serve(worker.clone(), post, detach)?);
    vital.spawn_local(journal::flush_regularly(worker.clone()));
    vital.spawn_local(backlog::clear_regularly(worker.clone()));
    vital.spawn_local(vigil::keep(worker.clone()));
    vital.spawn_local(upkeep(worker.clone()));
    for (service, socket) in &post.services {
        let (worker, socket) = (worker.clone(), socket.try_clone()?);
        match service {
            Service::UdpResolver => vital.spawn_local(dns::serve_udp(worker, socket)),
            Service::TcpResolver => {
                vital.spawn_local(accept(worker, socket, dns::MAX_CONNECTIONS, dns::serve_tcp))
            }
            Service::Relay => {
                vital.spawn_local(accept(worker, socket, relay::MAX_CONNECTIONS, relay::serve))
            }
        };
    }
    if let Some((socket, _)) = &post.page {
        vital.spawn_local(accept(
            worker.clone(),
            socket.try_clone()?,
            gate::MAX_CONNECTIONS,
            gate::serve_page,
        ));
    }

    if is_first {
        let (target, policy) = (post.spec.label.clone(), Box::new(worker.policy().text().clone()));
        worker.journal.borrow_mut().milestone(Event::Start {
            format: record::FORMAT,
            uid: post.spec.owner,
            target,
            policy,
        });
        if matches!(post.spec.target, Target::Running { .. }) {
            dns::look_up_listed_names(&worker).await;
        }
    }
    keeper.send(&FromWorker::Done).await?;

    let (uid, status) = loop {
        tokio::select! {
            order = keeper.receive() => match order? {
                ToWorker::Cut => {
                    cut::disallowed(&worker)?;
                    keeper.send(&FromWorker::Done).await?;
                }
                ToWorker::Finish { uid, status } => break (uid, status),
            },
            Some(uid) = detach_wanted.recv() => keeper.send(&FromWorker::Detach { uid }).await?,
            Some(ended) = vital.join_next() => return ended?,
        }
    };
    while worker.events.borrow_mut().drain(&worker)? {}
    worker.journal.borrow_mut().close(Event::End { uid, status });
    feeding.await?;
    // Lets those who follow the log have its last line.
    tokio::task::yield_now().await;
    Ok(())
}

impl Worker {
    /// Replaces the policy in one step, or not at all. Open connections are left as they are.
    pub fn change_policy(&self, text: PolicyText, uid: u32, change: String) -> Result<()> {
        // What was decided under the old rules is recorded with them.
        self.catch_up();
        self.enforcer.borrow_mut().install(Policy::from_text(text)?)?;
        let policy = Box::new(self.policy().text().clone());
        self.journal.borrow_mut().milestone(Event::Policy { uid, change, policy });
        Ok(())
    }

    /// Records what has been decided so far, which otherwise waits for the next wakeup.
    pub fn catch_up(&self) {
        // Bounded, since a flood never runs dry. A failure ends the task that follows the events.
        for _ in 0..CATCH_UP_BATCHES {
            if !self.events.borrow_mut().drain(self).unwrap_or_default() {
                return;
            }
        }
    }

    pub fn policy(&self) -> Rc<Policy> {
        self.enforcer.borrow().policy.clone()
    }
}

async fn upkeep(worker: Rc<Worker>) -> Result<()> {
    let mut has_trimmed = false;
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        let due = worker.enforcer.borrow_mut().upkeep(Instant::now())?;
        dns::refresh(&worker, due);
        worker.spares.close_old();
        // epoll drops a wakeup whose event was read early, and later ones then wait unseen.
        worker.catch_up();
        // A server that is missed stays shut, and is looked for again.
        let _ = worker.events.borrow_mut().unix_peers.follow_restarts(&worker.sockets);
        if !std::mem::replace(&mut has_trimmed, true) {
            crate::sys::process::trim_heap();
        }
    }
}

/// Serves up to `limit` connections at once, and closes any more at once.
async fn accept<F>(
    worker: Rc<Worker>,
    socket: OwnedFd,
    limit: usize,
    serve: fn(Rc<Worker>, TcpStream, SocketAddr) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>> + 'static,
{
    let listener = TcpListener::from_std(socket.into())?;
    let places = std::sync::Arc::new(Semaphore::new(limit));
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Ok(place) = places.clone().try_acquire_owned() {
            // On the heap, since it is large and would be copied at each step to the scheduler.
            let served = Box::pin(serve(worker.clone(), stream, from));
            // A connection's failure is its own affair: it is closed, which denies.
            spawn_local(async move { (served.await, place).0.is_ok() });
            // An `accept` that finds nobody costs as much as one that does, so it can wait.
            tokio::task::yield_now().await;
        }
    }
}
