//! Moving delayed messages to their stream once their time has come.

use std::mem;
use std::time::Duration;

use super::group::{ConsumerGroup, passes};
use super::pace::{LONG_PAUSE, SHORTEST_REST};
use super::source::Source;
use super::trace::FIRST_ID;
use crate::backend::{Feed, Survey};
use crate::entity::codec::MESSAGE_FIELD;
use crate::model::Result;
use crate::outbox::Delayed;
use crate::outbox::take::{Item, Move, Take};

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
        group: &ConsumerGroup,
        Source { feed, .. }: &Source,
        survey: &Survey,
    ) -> Option<Duration> {
        if !survey.next_due?.is_zero() {
            return survey.next_due;
        }
        let releasing = async {
            let due = group.streams().due(&feed.schedule, survey.clock, self.count.max(1)).await?;
            let Some(size) = due.iter().map(Vec::len).max() else { return Ok(1) };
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

impl ConsumerGroup {
    /// Moves messages from the schedule to the stream. Another consumer may be first, and move all.
    async fn release(&self, feed: &Feed, messages: Vec<Vec<u8>>) -> Result<bool> {
        let guards = self.context.companion_of(&feed.stream, "release");
        let release = |message: Delayed| {
            let (token, body) = message.token_and_body();
            let fields = [(MESSAGE_FIELD, body), (FIRST_ID, token)];
            let fields = Vec::from(fields.map(|(name, value)| (name.into(), value.into())));
            let token = format!("{guards}:{}", token.escape_ascii()).as_str().into();
            let take = Take { from: feed.schedule.clone(), item: Item::Delayed(message.0), token };
            Move { take, to: Some((feed.stream.clone(), fields.into())) }
        };
        self.try_move("release", messages.into_iter().map(Delayed).map(release).collect()).await
    }
}
