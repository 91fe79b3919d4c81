//! The client's sending side: reads its requests, and lets through those that are admitted.

use super::admission::Admission;
use super::head::{Head, Request};
use super::requests::Requests;
use super::responses::Responses;
use crate::record::Record;
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};

/// What the client has done next.
pub enum Step {
    Request(Request),
    /// It sent something that cannot be followed, where the address alone is allowed.
    Tunnel,
    Refused(Box<Record>),
    Ended,
}

pub struct Asker<'a> {
    pub stream: ReadHalf<'a>,
    pub requests: Requests,
    pub admission: &'a Admission<'a>,
}

impl Asker<'_> {
    pub async fn first(&mut self) -> io::Result<Step> {
        while self.stream.read_buf(self.requests.input()).await? > 0 {
            if let Some(head) = self.requests.next(&mut Vec::new()) {
                return Ok(self.judge(head));
            }
        }
        Ok(Step::Ended)
    }

    /// Sends bodies and further requests, until a step needs more than that.
    pub async fn forward(
        &mut self,
        server: &mut WriteHalf<'_>,
        responses: &Responses,
    ) -> io::Result<Step> {
        let mut unsent = Vec::new();
        loop {
            let step = match self.requests.next(&mut unsent).map(|head| self.judge(head)) {
                // Only on a new connection is it plain which bytes answer an upgrade.
                Some(Step::Request(request)) if !request.wants_websocket => {
                    responses.expect(&request);
                    unsent.extend(request.bytes);
                    continue;
                }
                step => step,
            };
            if server.write_all(&std::mem::take(&mut unsent)).await.is_err() {
                // The server may have said why it will not read on.
                return std::future::pending().await;
            }
            if let Some(step) = step {
                return Ok(step);
            }
            if self.stream.read_buf(self.requests.input()).await? == 0 {
                return Ok(Step::Ended);
            }
        }
    }

    fn judge(&self, Head { names, request }: Head) -> Step {
        match names.into_iter().try_for_each(|shown| self.admission.admit(shown)) {
            Ok(()) => request.map_or(Step::Tunnel, Step::Request),
            Err(record) => Step::Refused(record),
        }
    }
}
