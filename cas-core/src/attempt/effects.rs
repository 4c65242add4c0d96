//! The effects of messages, and commits that have nothing but effects.

use std::time::Duration;

use tokio::time::Instant;

use super::{Attempt, Body, Call, Context};
use crate::backend::{Delay, Delayed, Effect};
use crate::engine::{Proposal, Run};
use crate::entity::Outgoing;
use crate::model::{Error, ErrorKind, HELPER_PREFIX, Key, Result, slot};

const LONGEST_DELAY: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// The body of a commit that reads nothing.
struct Effects(Vec<Effect>);

impl Context {
    /// Checks a message, and gives the key of its stream and the effect that publishes it.
    pub(super) fn effect_of(&self, Outgoing { message, delay }: Outgoing) -> Result<(Key, Effect)> {
        let message = self.address(message)?;
        let stream = message.stream.clone();
        if delay > LONGEST_DELAY {
            let message = "a message cannot be delayed by more than 100 years";
            return Err(Error::at(&stream, ErrorKind::InvalidInput, message));
        }
        let effect = match delay {
            Duration::ZERO => Effect::Append(message),
            after => Effect::Delay(Box::new(Delay {
                schedule: self.schedule_of(&stream),
                bell: self.bell_of(&stream),
                message: Delayed::new(&message.body),
                after,
            })),
        };
        Ok((stream, effect))
    }

    /// Moves `effect` to the partition of a commit on `key`, or fails if it is bound to another place.
    pub(super) fn bring_effect(&self, effect: &mut Effect, key: &Key) -> Result<()> {
        match effect {
            Effect::Append(message) => self.bring_stream(&mut message.stream, key),
            Effect::Delay(delay) => {
                self.bring_stream(&mut delay.schedule, key)?;
                self.bring_stream(&mut delay.bell, key)
            }
            // These have decided where their commit is.
            Effect::Forward(_) | Effect::Take(_) | Effect::Lapse(_) => Ok(()),
        }
    }

    pub fn schedule_of(&self, stream: &Key) -> Key {
        self.companion_of(stream, "delayed")
    }

    pub fn bell_of(&self, stream: &Key) -> Key {
        self.companion_of(stream, "bell")
    }

    /// The key of what is kept for `stream` under the name `kind`, in the same scope and slot.
    pub fn companion_of(&self, stream: &Key, kind: &str) -> Key {
        let (prefix, name) = (self.prefix_of(stream), self.namespace().name_of(stream));
        let tag = match slot::tagged_slot(stream.as_str()) {
            Some(_) => String::new(),
            None => format!("{{{}}}:", slot::tag_for(slot::slot_of(stream.as_str()))),
        };
        Key::from(&*format!("{prefix}{HELPER_PREFIX}:{tag}{kind}:{name}"))
    }

    /// Commits `effects`, whose keys are final and in one slot.
    pub async fn commit_effects(
        &self,
        operation: &'static str,
        effects: Vec<Effect>,
    ) -> Result<()> {
        let key = effects[0].key().clone();
        let mut call = Call::begin(self, self.catalog.consumers(), operation, key)?;
        call.run(&mut Effects(effects)).await.map(drop)
    }
}

impl Body for Effects {
    type Output = ();

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<()>> {
        let proposal = &mut Proposal { effects: self.0.clone(), ..Proposal::default() };
        let offer = call.propose(proposal, Run::default(), Instant::now())?;
        Ok(Attempt { output: (), offer: Some(offer) })
    }
}
