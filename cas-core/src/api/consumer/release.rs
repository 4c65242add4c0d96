//! Moving delayed messages to their stream once their time has come.

use std::mem;
use std::time::Duration;

use super::delivery::FIRST_ID;
use super::group::{Group, Source, passes};
use super::pace::{LONG_PAUSE, SHORTEST_REST};
use crate::backend::{Delayed, Effect, Feed, Forward, Item, Message, Survey, Take};
use crate::model::Result;

/// The most delayed messages in one commit, and about the most bytes.
const MOST_MESSAGES: usize = 256;
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Releaser {
    /// How many messages to ask for next.
    count: usize,
    has_failed: bool,
}

impl Releaser {
    /// Moves some of the messages that are due, and says when to look again, if any are left.
    pub async fn release_due(
        &mut self,
        group: &Group,
        Source { feed, .. }: &Source,
        survey: &Survey,
    ) -> Option<Duration> {
        if !survey.next_due?.is_zero() {
            return survey.next_due;
        }
        let releasing = async {
            let due = group.streams().due(&feed.schedule, survey.clock, self.count.max(1)).await?;
            let Some(size) = due.iter().map(|message| message.0.len()).max() else { return Ok(1) };
            group.release(feed, due).await?;
            Ok((MOST_BYTES / size.max(1)).min(MOST_MESSAGES))
        };
        let released: Result<usize> = releasing.await;
        self.count = *released.as_ref().unwrap_or(&1);
        // One refusal may be down to the size of the batch, or to a proxy.
        let has_failed_before = mem::replace(&mut self.has_failed, released.is_err());
        Some(match released {
            Ok(_) => Duration::ZERO,
            Err(error) if passes(&error) || !has_failed_before => SHORTEST_REST,
            Err(error) => {
                tracing::warn!(key = %feed.stream.abridged(), %error, "delayed messages are held up");
                // If the server is full, the caller must go on with the messages that it has.
                if survey.length == 0 {
                    group.report(&error);
                }
                LONG_PAUSE
            }
        })
    }
}

impl Group {
    /// Moves messages from the schedule to the stream. Another consumer may be first, and move all.
    async fn release(&self, feed: &Feed, messages: Vec<Delayed>) -> Result<bool> {
        let guards = self.context.companion_of(&feed.stream, "release");
        let mut effects = Vec::with_capacity(2 * messages.len());
        for message in messages {
            let (token, body) = message.token_and_body();
            let guard = format!("{guards}:{}", token.escape_ascii());
            let fields = [(Message::FIELD, body), (FIRST_ID, token)];
            let fields = fields.map(|(name, value)| (name.into(), value.into())).into();
            effects
                .push(Effect::Forward(Box::new(Forward { stream: feed.stream.clone(), fields })));
            let (from, item) = (feed.schedule.clone(), Item::Delayed(message));
            effects.push(Effect::Take(Box::new(Take { from, item, guard: guard.as_str().into() })));
        }
        self.try_move("release", effects).await
    }
}
