//! Where records go: the log file, those who follow it, the launcher, and a short memory.

use super::lines::Lines;
use super::log_file::LogFile;
use super::protocol::{Feed, Notice};
use super::worker::Worker;
use super::worker_process::Post;
use crate::record::{Event, Milestone, Record, Traffic, Verdict};
use anyhow::Result;
use egress_common::Reason;
use jiff::Timestamp;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::{Notify, broadcast, mpsc};
use tokio::task::{JoinHandle, spawn_local};

const RECENT_LINES: usize = 256;
const RECENT_REFUSALS: usize = 32;
const FOLLOWER_BACKLOG: usize = 4096;
/// Distinct decisions that are sent to the launcher.
const MAX_REFUSALS_FED: usize = 1000;
const MAX_DECISIONS_FED: usize = 200_000;
const FLUSH_DELAY: Duration = Duration::from_millis(20);

/// The C library asks these first and then does without, so their refusal is no news.
const OPTIONAL_SOCKETS: &[&str] = &[
    "/nscd/socket",
    "/systemd/resolve/",
    "/systemd/userdb/",
    "/systemd/machine/",
    "/avahi-daemon/",
];

pub type Line = Rc<[u8]>;

pub struct Journal {
    sandbox: String,
    file: Option<LogFile>,
    file_has_failed: bool,
    unflushed: Rc<Notify>,
    recent: VecDeque<Line>,
    followers: Option<broadcast::Sender<Line>>,
    refusals: VecDeque<(u64, Record)>,
    feed: Option<Feeding>,
    identities: RandomState,
    counts: BTreeMap<(Verdict, Reason), u64>,
    pub lost: u64,
}

struct Feeding {
    wanted: Feed,
    notices: mpsc::UnboundedSender<Notice>,
    sent: HashSet<u64>,
    unsent: u64,
    unasked: bool,
}

/// Writes the log a moment after it has grown, so that no lookup waits for the disk.
pub async fn flush_regularly(worker: Rc<Worker>) -> Result<()> {
    let unflushed = worker.journal.borrow().unflushed.clone();
    loop {
        unflushed.notified().await;
        tokio::time::sleep(FLUSH_DELAY).await;
        worker.journal.borrow_mut().flush();
    }
}

impl Journal {
    /// Also gives the task that feeds the launcher, which ends after [`Self::close`].
    pub fn open(post: &Post) -> Result<(Self, JoinHandle<()>)> {
        let (notices, mut waiting) = mpsc::unbounded_channel();
        let launcher =
            post.outputs.feed.as_ref().map(|feed| Lines::copy_of(feed.as_fd())).transpose()?;
        let feeding = spawn_local(async move {
            let Some(mut launcher) = launcher else { return };
            while let Some(notice) = waiting.recv().await
                && launcher.send(&notice).await.is_ok()
            {}
        });
        let log = post.outputs.log.as_ref().map(|log| log.try_clone()).transpose()?;
        let journal = Self {
            sandbox: post.id.clone(),
            file: log.map(|log| LogFile::new(log.into())),
            file_has_failed: false,
            unflushed: Rc::default(),
            recent: VecDeque::new(),
            followers: None,
            refusals: VecDeque::new(),
            feed: post.spec.feed.map(|wanted| Feeding {
                wanted,
                notices,
                sent: HashSet::new(),
                unsent: 0,
                unasked: false,
            }),
            identities: RandomState::new(),
            counts: BTreeMap::new(),
            lost: 0,
        };
        Ok((journal, feeding))
    }

    pub fn decision(&mut self, record: Record) {
        if is_routine(&record) {
            return;
        }
        *self.counts.entry((record.verdict, record.reason)).or_default() += 1;
        self.write(&record);
        let is_refusal = record.verdict != Verdict::Allow;
        let feeds_all = self.feed.as_ref().is_some_and(|feed| feed.wanted == Feed::Everything);
        if !is_refusal && !feeds_all {
            return;
        }
        // One name refused at each of its addresses is one thing to tell a person.
        let Record {
            verdict, reason, name, address, port, protocol, nameless, inbound, rule, ..
        } = &record;
        let address = address.filter(|_| name.is_none()).map(|address| match address {
            IpAddr::V6(Ipv6Addr::LOCALHOST) => Ipv4Addr::LOCALHOST.into(),
            other => other,
        });
        let port = port.filter(|_| rule.as_deref() != Some("@self"));
        let identity = self
            .identities
            .hash_one((verdict, reason, name, address, port, protocol, nameless, inbound));
        if let Some(feed) = &mut self.feed {
            feed.offer(identity, &record);
        }
        if is_refusal {
            self.refusals.retain(|(held, _)| *held != identity);
            push_bounded(&mut self.refusals, (identity, record), RECENT_REFUSALS);
        }
    }

    pub fn milestone(&mut self, event: Event) {
        self.write(&milestone(&self.sandbox, event));
        self.flush();
    }

    pub fn lost(&mut self, count: u64, refusals: u64) {
        if count > 0 {
            self.lost += count;
            self.write(&milestone(&self.sandbox, Event::Lost { count }));
        }
        if let Some(feed) = &mut self.feed {
            feed.unsent += if feed.wanted == Feed::Everything { count } else { refusals };
            feed.unasked |= refusals > 0;
        }
    }

    pub fn notify(&self, notice: Notice) {
        if let Some(feed) = &self.feed {
            let _ = feed.notices.send(notice);
        }
    }

    pub fn close(&mut self, end: Event) {
        self.milestone(end);
        if let Some(Feeding { unsent: count @ 1.., unasked, .. }) = self.feed {
            self.notify(Notice::Unsent { count, unasked });
        }
        (self.feed, self.followers) = (None, None);
    }

    pub fn recent(&self) -> Vec<Line> {
        self.recent.iter().cloned().collect()
    }

    pub fn follow(&mut self) -> broadcast::Receiver<Line> {
        self.followers.get_or_insert_with(|| broadcast::Sender::new(FOLLOWER_BACKLOG)).subscribe()
    }

    /// The latest distinct refusals, oldest first.
    pub fn refusals(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.refusals.iter().map(|(_, record)| record)
    }

    pub fn counts(&self) -> Vec<(Verdict, Reason, u64)> {
        self.counts.iter().map(|(&(verdict, reason), &count)| (verdict, reason, count)).collect()
    }

    fn write(&mut self, record: &impl serde::Serialize) {
        let Ok(line) = crate::record::line(record) else { return self.lost += 1 };
        match self.file.as_mut().map(|file| file.add(&line)) {
            Some(true) => self.flush(),
            Some(false) => self.unflushed.notify_one(),
            None => {}
        }
        let line = Line::from(line);
        self.followers.take_if(|followers| followers.send(line.clone()).is_err());
        push_bounded(&mut self.recent, line, RECENT_LINES);
    }

    fn flush(&mut self) {
        let Some(file) = &mut self.file else { return };
        if let Err(error) = file.flush(|count| milestone(&self.sandbox, Event::Lost { count }))
            && !std::mem::replace(&mut self.file_has_failed, true)
        {
            self.notify(Notice::Warning(format!(
                "cannot write the log: {error}. Enforcement goes on"
            )));
        }
    }
}

impl Feeding {
    fn offer(&mut self, identity: u64, record: &Record) {
        let limit =
            if self.wanted == Feed::Everything { MAX_DECISIONS_FED } else { MAX_REFUSALS_FED };
        if self.sent.contains(&identity) {
            return;
        }
        if self.sent.len() < limit {
            self.sent.insert(identity);
            let _ = self.notices.send(Notice::Decision(Box::new(record.clone())));
        } else {
            self.unsent += 1;
            self.unasked |= record.is_unasked_denial();
        }
    }
}

pub fn milestone(sandbox: &str, event: Event) -> Milestone {
    Milestone { time: Timestamp::now(), sandbox: sandbox.to_owned(), event }
}

fn is_routine(record: &Record) -> bool {
    let is_optional = |path: &String| OPTIONAL_SOCKETS.iter().any(|part| path.contains(part));
    record.protocol == Traffic::Unix && record.name.as_ref().is_some_and(is_optional)
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    if queue.len() >= limit {
        queue.pop_front();
    }
    queue.push_back(item);
}
