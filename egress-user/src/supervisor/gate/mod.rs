//! The human gate: holds the lookup of an unlisted name while a person decides.
//!
//! An approval adds an ordinary allow rule for that one name, so deny rules and the internal
//! ranges hold as they do for any other.

mod once;
mod page;

pub use page::{MAX_CONNECTIONS, serve as serve_page};

use super::protocol::{Choice, Notice, Question};
use super::worker::Worker;
use super::worker_process::Post;
use crate::host::random::random;
use crate::policy::Name;
use anyhow::{Context, Result};
use egress_common::Port;
use egress_common::event::Process;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use lru::LruCache;
use sha2::Sha256;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

const MAX_PENDING: usize = 8;
const MAX_QUESTIONS_A_MINUTE: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);
const REFUSALS_KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// Half of the hash, with which a link still fits in 80 columns.
const SIGNATURE_BYTES: usize = 16;
const CODE_LEN: usize = 6;
/// No two of these look alike.
const CODE_LETTERS: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";

pub struct Gate {
    key: [u8; 32],
    timeout: Duration,
    pub page_port: u16,
    label: String,
    owner: u32,
    pending: RefCell<Vec<Held>>,
    asked: RefCell<VecDeque<Instant>>,
    /// Names not to ask about again: for good, or until the given time.
    refused: RefCell<LruCache<Name, Option<Instant>>>,
    pub once: Rc<once::Approvals>,
}

struct Held {
    name: Name,
    question: Question,
    deadline: Instant,
    /// Dropped when the question is settled, which wakes the lookups.
    settled: watch::Sender<()>,
}

impl Gate {
    pub fn new(post: &Post) -> Option<Self> {
        Some(Self {
            key: random().ok()?,
            timeout: Duration::from_secs(post.spec.ask_timeout?.into()),
            page_port: post.page.as_ref()?.1,
            label: post.spec.label.clone(),
            owner: post.spec.owner,
            pending: RefCell::default(),
            asked: RefCell::default(),
            refused: LruCache::sparse(REFUSALS_KEPT).into(),
            once: Rc::default(),
        })
    }

    /// Returns when the question is settled, whichever way. The policy then tells which.
    pub async fn ask(&self, worker: &Worker, name: &Name, asker: &Process) {
        self.drop_expired();
        let waiting = |held: &Held| (held.settled.subscribe(), held.deadline);
        let joined = self.pending.borrow().iter().find(|held| held.name == *name).map(waiting);
        let Some((mut settled, deadline)) = joined.or_else(|| {
            let held = self.put_question(worker, name, asker)?;
            let waiting = waiting(&held);
            self.pending.borrow_mut().push(held);
            Some(waiting)
        }) else {
            return;
        };
        let _ = timeout_at(deadline, settled.changed()).await;
        self.drop_expired();
    }

    pub fn pending(&self) -> Vec<Question> {
        self.drop_expired();
        self.pending.borrow().iter().map(|held| held.question.clone()).collect()
    }

    pub fn answer(&self, worker: &Rc<Worker>, code: &str, choice: Choice, uid: u32) -> Result<()> {
        self.drop_expired();
        let at = self
            .pending
            .borrow()
            .iter()
            .position(|held| held.question.code.eq_ignore_ascii_case(code));
        let at = at.context(
            "no request has that code: it is mistyped, has been answered or has expired",
        )?;
        let Held { name, settled: _wakes_on_drop, .. } = self.pending.borrow_mut().remove(at);
        if choice == Choice::Refuse {
            self.refused.borrow_mut().put(name, None);
            return Ok(());
        }
        let mut text = worker.policy().text().clone();
        text.add_allow(name.as_str())?;
        if choice == Choice::Once {
            self.once.begin(worker, name.clone(), uid);
        }
        worker.change_policy(text, uid, format!("{name} {}", choice.outcome()))
    }

    fn put_question(&self, worker: &Worker, name: &Name, asker: &Process) -> Option<Held> {
        let now = Instant::now();
        let is_refused = self
            .refused
            .borrow_mut()
            .get(name)
            .is_some_and(|until| until.is_none_or(|until| until > now));
        let mut asked = self.asked.borrow_mut();
        asked.retain(|at| *at + MINUTE > now);
        if Name::fit_for_a_rule(name.as_str()).is_none()
            || is_refused
            || asked.len() >= MAX_QUESTIONS_A_MINUTE
            || self.pending.borrow().len() >= MAX_PENDING
        {
            return None;
        }
        asked.push_back(now);

        let letter = |draw: u32| char::from(CODE_LETTERS[draw as usize % CODE_LETTERS.len()]);
        let (pid, command) = worker.callers.identify(asker);
        let mut question = Question {
            code: random::<[u32; CODE_LEN]>().ok()?.map(letter).iter().collect(),
            sandbox: worker.id.clone(),
            label: self.label.clone(),
            name: name.to_string(),
            ports: vec![Port::HTTP.number(), Port::HTTPS.number()],
            pid,
            command,
            expires: Timestamp::now() + self.timeout,
            link: String::new(),
        };
        let signature =
            hex::encode(&self.signer(&question)?.finalize().into_bytes()[..SIGNATURE_BYTES]);
        question.link =
            format!("http://127.0.0.1:{}/{}/{signature}", self.page_port, question.code);
        worker.journal.borrow().notify(Notice::Question(question.clone()));
        Some(Held {
            name: name.clone(),
            question,
            deadline: now + self.timeout,
            settled: watch::Sender::new(()),
        })
    }

    /// The pending question that a link's path is signed for.
    fn question_at(&self, path: &str) -> Option<Question> {
        let (code, signature) = path.strip_prefix('/')?.split_once('/')?;
        let question = self.pending().into_iter().find(|question| question.code == code)?;
        let is_canonical = signature.len() == 2 * SIGNATURE_BYTES
            && !signature.bytes().any(|digit| digit.is_ascii_uppercase());
        self.signer(&question)?
            .verify_truncated_left(&hex::decode(signature).ok()?)
            .ok()
            .filter(|()| is_canonical)?;
        Some(question)
    }

    fn signer(&self, question: &Question) -> Option<Hmac<Sha256>> {
        let Question { code, sandbox, name, ports, expires, .. } = question;
        let signer = Hmac::new_from_slice(&self.key).ok()?;
        Some(signer.chain_update(serde_json::to_vec(&(code, sandbox, name, ports, expires)).ok()?))
    }

    fn drop_expired(&self) {
        let now = Instant::now();
        for held in self.pending.borrow_mut().extract_if(.., |held| held.deadline <= now) {
            // The program's own retries must not put the same question again.
            self.refused.borrow_mut().put(held.name, Some(now + MINUTE));
        }
    }
}
