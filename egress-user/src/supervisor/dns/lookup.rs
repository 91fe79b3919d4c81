//! Decides what a query is answered with. An address is in the kernel's map before it is in an
//! answer, and a name that the policy does not list goes no further than this file.

use super::Hosts;
use super::answer::Answer;
use super::upstream::Upstream;
use crate::hint;
use crate::policy::{Name, Policy};
use crate::supervisor::Spec;
use crate::supervisor::protocol::WHY_NAME;
use crate::supervisor::worker::Worker;
use egress_common::event::Process;
use egress_common::{Access, Address, Decision, Reason};
use futures_util::stream::{self, StreamExt};
use hickory_proto::op::{Query, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{DNSClass, RData, RecordType};
use lru::LruCache;
use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

const CACHED_ANSWERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_CACHED_RECORDS: usize = 64;
/// Lookups waiting for the upstream. Past this they fail at once.
const MAX_WAITING: usize = 512;
const BACKGROUND_LOOKUPS: usize = 32;
/// How long an attach waits for the listed names to resolve.
const ATTACH_PATIENCE: Duration = Duration::from_secs(3);
const REFUSED_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

type Cache = LruCache<(Name, RecordType), (Instant, Answer)>;

pub struct Resolver {
    pub(super) upstream: Upstream,
    hosts: Rc<Hosts>,
    /// The `search` domains, each with a dot before it.
    suffixes: Vec<String>,
    cache: RefCell<Cache>,
    waiting: Semaphore,
    lately_refused: RefCell<LruCache<Name, ()>>,
}

/// An answer, and the decisions behind it. Those are recorded after the answer has gone out.
pub struct Outcome {
    pub answer: Answer,
    pub notes: Vec<Note>,
}

pub struct Note {
    pub decision: Decision,
    pub rule: Option<String>,
    /// An address that was left out of the answer.
    pub address: Option<IpAddr>,
}

pub enum Progress {
    Done(Outcome),
    /// To be finished by [`finish`].
    Waiting(Name),
}

impl From<Answer> for Outcome {
    fn from(answer: Answer) -> Self {
        Self { answer, notes: Vec::new() }
    }
}

impl Resolver {
    pub fn new(spec: &Spec) -> Self {
        // Like the C library, go by the lines that make sense.
        let (config, _) = resolv_conf::Config::parse_with_errors(spec.resolv_conf.as_bytes());
        let suffixes =
            config.get_last_search_or_domain().filter_map(|domain| domain.parse::<Name>().ok());
        Self {
            upstream: Upstream::new(&config, &spec.resolv_conf),
            hosts: Rc::new(Hosts::parse(&spec.hosts)),
            suffixes: suffixes.map(|domain| format!(".{domain}")).collect(),
            cache: LruCache::sparse(CACHED_ANSWERS).into(),
            waiting: Semaphore::new(MAX_WAITING),
            lately_refused: LruCache::sparse(REFUSED_KEPT).into(),
        }
    }

    pub fn hosts(&self) -> &Rc<Hosts> {
        &self.hosts
    }

    /// What `name` was last answered with, as far as that is remembered. None of it is vetted.
    pub fn last_addresses(&self, name: &Name) -> Vec<IpAddr> {
        let cache = self.cache.borrow();
        let answers =
            [RecordType::A, RecordType::AAAA].map(|kind| cache.peek(&(name.clone(), kind)));
        let cached = answers
            .into_iter()
            .flatten()
            .flat_map(|(_, answer)| &answer.data)
            .filter_map(RData::ip_addr);
        cached.chain(self.hosts.get(name).unwrap_or_default().iter().copied()).collect()
    }

    /// What the program meant, if `name` is that with a `search` domain added.
    fn stems(&self, name: &Name) -> impl Iterator<Item = Name> {
        self.suffixes.iter().filter_map(|suffix| name.as_str().strip_suffix(suffix)?.parse().ok())
    }

    fn known(&self, name: &Name, kind: RecordType) -> Option<Answer> {
        // HTTPS records carry addresses that nothing has vetted, and keys for hiding the name.
        if matches!(
            kind,
            RecordType::HTTPS
                | RecordType::SVCB
                | RecordType::ANY
                | RecordType::AXFR
                | RecordType::IXFR
        ) {
            return Some(Answer::empty(ResponseCode::NoError));
        }
        // The obsolete mail types hold pointers into the upstream's message, and hickory copies them.
        if matches!(u16::from(kind), 3 | 4 | 7..=9 | 14) {
            return Some(Answer::empty(ResponseCode::NotImp));
        }
        if let Some(addresses) = self.hosts.get(name).filter(|_| kind.is_ip_addr()) {
            return Some(Answer::of_addresses(addresses, kind));
        }
        let mut cache = self.cache.borrow_mut();
        let (until, answer) = cache.get(&(name.clone(), kind))?;
        let left = until.checked_duration_since(Instant::now())?;
        Some(Answer { ttl: left.as_secs() as u32, ..answer.clone() })
    }

    async fn fetch(&self, name: &Name, kind: RecordType) -> Answer {
        let Ok(_place) = self.waiting.try_acquire() else {
            return Answer::empty(ResponseCode::ServFail);
        };
        let answer = self.upstream.ask(name, kind).await;
        if answer.ttl > 0 && kind.is_ip_addr() && answer.data.len() <= MAX_CACHED_RECORDS {
            let until = Instant::now() + Duration::from_secs(answer.ttl.into());
            self.cache.borrow_mut().put((name.clone(), kind), (until, answer.clone()));
        }
        answer
    }
}

/// Does all that needs no waiting.
pub fn begin(worker: &Worker, query: &Query) -> Progress {
    let kind = query.query_type;
    let Some(name) =
        Name::from_labels(query.name.iter()).filter(|_| query.query_class == DNSClass::IN)
    else {
        let note = Note { decision: Decision::Deny(Reason::NotListed), rule: None, address: None };
        return Progress::Done(Outcome {
            answer: Answer::empty(ResponseCode::NXDomain),
            notes: vec![note],
        });
    };
    if name.top_level() == "localhost" {
        return Progress::Done(Answer::of_addresses(&LOOPBACK, kind).into());
    }
    if name.as_str() == WHY_NAME {
        return Progress::Done(why(worker, kind).into());
    }
    worker.gate.iter().for_each(|gate| gate.once.review(worker));
    match judge(worker, &name) {
        Ok(note) => match worker.resolver.known(&name, kind) {
            Some(answer) => Progress::Done(vet(worker, &name, answer, note)),
            None => Progress::Waiting(name),
        },
        Err(Some(note)) if note.decision.reason() == Reason::NotListed && worker.gate.is_some() => {
            Progress::Waiting(name)
        }
        Err(note) => Progress::Done(refuse(worker, name, note)),
    }
}

pub async fn finish(
    worker: &Rc<Worker>,
    name: Name,
    kind: RecordType,
    asker: impl FnOnce() -> Process,
) -> Outcome {
    if let Some(gate) = worker.gate.as_ref().filter(|_| judge(worker, &name).is_err()) {
        gate.ask(worker, &name, &asker()).await;
    }
    let note = match judge(worker, &name) {
        Ok(note) => note,
        Err(note) => return refuse(worker, name, note),
    };
    let answer = match worker.resolver.known(&name, kind) {
        Some(answer) => answer,
        None => worker.resolver.fetch(&name, kind).await,
    };
    vet(worker, &name, answer, note)
}

/// `Err` if the name must not be looked up, with a note unless that is no news.
fn judge(worker: &Worker, name: &Name) -> Result<Note, Option<Note>> {
    let (policy, resolver) = (worker.policy(), &worker.resolver);
    let judgement = policy.judge_lookup(name);
    let note =
        Note { decision: judgement.decision, rule: judgement.rule.map(Into::into), address: None };
    if judgement.decision.reason() != Reason::NotListed {
        return if note.decision.passes() { Ok(note) } else { Err(Some(note)) };
    }
    let is_meant =
        |stem: Name| is_listed(&policy, &stem) || resolver.lately_refused.borrow().contains(&stem);
    if resolver.stems(name).any(is_meant) {
        return Err(None);
    }
    match note.decision {
        Decision::Deny(_) => Err(Some(note).filter(|_| !is_reverse(name))),
        _ => Ok(note),
    }
}

fn is_listed(policy: &Policy, name: &Name) -> bool {
    !policy.name_table(name).masked(Access::LISTED).is_empty()
}

/// Servers and tools look up the names of addresses as a matter of course, and do without.
fn is_reverse(name: &Name) -> bool {
    name.top_level() == "arpa"
        && [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| name.as_str().ends_with(zone))
}

fn refuse(worker: &Worker, name: Name, note: Option<Note>) -> Outcome {
    if note.is_some() {
        worker.resolver.lately_refused.borrow_mut().put(name, ());
    }
    Outcome { answer: Answer::empty(ResponseCode::NXDomain), notes: note.into_iter().collect() }
}

/// Grants the addresses that the policy admits, and leaves the others out.
fn vet(worker: &Worker, name: &Name, mut answer: Answer, note: Note) -> Outcome {
    let is_a_miss =
        answer.code == ResponseCode::NXDomain && worker.resolver.stems(name).next().is_some();
    let is_routine = note.decision.reason() == Reason::NotListed && (is_a_miss || is_reverse(name));
    let mut notes = if is_routine { Vec::new() } else { vec![note] };
    let mut enforcer = worker.enforcer.borrow_mut();
    let (policy, ttl) = (enforcer.policy.clone(), Duration::from_secs(answer.ttl.into()));
    let mut all_granted = true;
    answer.data.retain(|data| {
        let Some(ip) = data.ip_addr() else { return true };
        let address = Address::from(ip);
        let admitted = policy.admits(name, address, enforcer.class(address));
        match admitted {
            Ok(()) => all_granted &= enforcer.grant(name, address, ttl).is_ok(),
            Err(reason) => {
                // Otherwise the rule that lists the name, whose ports a hint needs.
                let kinds = if reason == Reason::DeniedByRule {
                    Access::DENIED
                } else {
                    Access::NAME | Access::RAW_NAME
                };
                let rule = policy.rule_for(Some(name), Some(address), None, kinds).map(Into::into);
                notes.push(Note { decision: Decision::Deny(reason), rule, address: Some(ip) });
            }
        }
        admitted.is_ok()
    });
    Outcome {
        answer: if all_granted { answer } else { Answer::empty(ResponseCode::ServFail) },
        notes,
    }
}

fn why(worker: &Worker, kind: RecordType) -> Answer {
    const MAX_STRING_BYTES: usize = 255;
    worker.catch_up();
    let mut lines: Vec<_> = worker.journal.borrow().refusals().map(hint::describe).collect();
    if lines.is_empty() {
        // Any resolver might give an empty answer.
        lines.push("Nothing has been denied.".to_owned());
    }
    let data = lines.iter().filter(|_| kind == RecordType::TXT).filter_map(|line| {
        TXT::try_new(line.as_bytes().chunks(MAX_STRING_BYTES)).ok().map(RData::TXT)
    });
    Answer { data: data.collect(), ..Answer::empty(ResponseCode::NoError) }
}

/// Renews the grants of names in use. Each comes with whether it is for IPv4.
pub fn refresh(worker: &Rc<Worker>, names: impl IntoIterator<Item = (Name, bool)> + 'static) {
    let worker = worker.clone();
    tokio::task::spawn_local(async move { grant_all(&worker, names).await });
}

/// Lets a process that was running before the attach go on with the addresses that it holds.
pub async fn look_up_listed_names(worker: &Worker) {
    let policy = worker.policy();
    let names =
        policy.exact_names().flat_map(|name| [true, false].map(|is_v4| (name.clone(), is_v4)));
    let _ = tokio::time::timeout(ATTACH_PATIENCE, grant_all(worker, names)).await;
}

async fn grant_all(worker: &Worker, names: impl IntoIterator<Item = (Name, bool)>) {
    let grant = async |(name, is_v4): (Name, bool)| {
        if let Ok(note) = judge(worker, &name) {
            let answer = worker
                .resolver
                .fetch(&name, if is_v4 { RecordType::A } else { RecordType::AAAA })
                .await;
            vet(worker, &name, answer, note);
        }
    };
    stream::iter(names).for_each_concurrent(BACKGROUND_LOOKUPS, grant).await;
}
