//! The state that a test sets and every connection obeys.

use std::collections::HashMap;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Request;
use super::trap::{Rule, Strike};

#[derive(Default)]
pub(super) struct Control {
    pub(super) rules: Vec<Rule>,
    pub(super) counts: HashMap<String, u64>,
    pub(super) latency: Duration,

    /// Cancelled to close the connections that were opened under it.
    pub(super) killed: CancellationToken,
    /// Cancelled to silence the connections that were, and will be, opened under it.
    pub(super) silenced: CancellationToken,
    /// Requests wait until this is cancelled.
    thaw: Option<CancellationToken>,
}

pub(super) enum Verdict {
    /// Ask again once the token is cancelled.
    Frozen(CancellationToken),
    Proceed(Option<Strike>),
}

impl Control {
    /// The tokens that will kill a new connection and silence it.
    pub(super) fn admit(&self) -> (CancellationToken, CancellationToken) {
        (self.killed.clone(), self.silenced.clone())
    }

    /// Decides what becomes of a request. A freeze starts in the same step as the fault is picked,
    /// so no resend can slip in between.
    pub(super) fn judge(&mut self, request: &Request) -> Verdict {
        self.thaw.take_if(|thaw| thaw.is_cancelled());
        if let Some(thaw) = &self.thaw {
            return Verdict::Frozen(thaw.clone());
        }
        for command in request.commands() {
            match self.counts.get_mut(command.name()) {
                Some(count) => *count += 1,
                None => _ = self.counts.insert(command.name().to_owned(), 1),
            }
        }
        self.rules.retain(|rule| !rule.reporter.released.is_cancelled());
        Verdict::Proceed(self.rules.iter_mut().find_map(|rule| {
            let strike = rule.pick(request)?;
            self.thaw = rule.freezes.then(|| rule.reporter.released.clone());
            Some(strike)
        }))
    }
}
