//! Moving a message so that only one commit ever does.
//!
//! A *take* checks that an item is still there and removes it. So any member of a group may try to
//! acknowledge, release, bury or replay a message, and may repeat the try.

use std::sync::Arc;

use futures_util::future::{BoxFuture, ready};
use tokio::time::Instant;

use crate::backend::{Check, Guard, Operation, Predicate, Write};
use crate::kernel::{Attempt, Body, Call, Extras, FailedCheck, Proposal, Remedy, Run};
use crate::model::{EntryFields, EntryId, Error, ErrorKind, Key, Result};

/// The message of the error for an item that is gone.
pub(super) const GONE: &str = "the message has been acknowledged already";

#[derive(Clone)]
pub(super) struct Take {
    /// The key of the stream or schedule.
    pub from: Key,
    pub item: Item,
    /// A key that stands for the item and holds nothing.
    pub token: Key,
}

#[derive(Clone)]
pub(super) enum Item {
    /// An entry that a group has been given and has not acknowledged.
    Pending {
        group: Arc<str>,
        id: EntryId,
    },
    Entry(EntryId),
    /// A member of a schedule.
    Delayed(Vec<u8>),
}

/// Takes an item, and appends it to a stream with the given fields, unless it is just to go.
pub(super) struct Move {
    pub take: Take,
    pub to: Option<(Key, Arc<EntryFields>)>,
}

/// Nothing can be done about an item that is gone.
struct Gone;

impl Take {
    pub fn add_to(self, extras: &mut Extras, remedy: Arc<dyn Remedy>) {
        let (predicate, operation) = match self.item {
            Item::Pending { group, id } => (
                Predicate::IsPending { group: Arc::clone(&group), id },
                Operation::Acknowledge { group, id },
            ),
            Item::Entry(id) => (Predicate::HasEntry(id), Operation::DeleteEntry(id)),
            Item::Delayed(member) => {
                (Predicate::HasMember(member.clone()), Operation::RemoveMember(member))
            }
        };
        let guard = Guard::Token { key: self.token, part: None };
        extras.check(Check { key: self.from.clone(), predicate, guard }, remedy);
        extras.writes.push(Write { key: self.from, operation });
    }
}

impl Remedy for Gone {
    fn apply<'a>(&'a self, failed: &'a FailedCheck, _: Instant) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(Err(Error::at(&failed.check.key, ErrorKind::AlreadyAcknowledged, GONE))))
    }
}

/// A commit of moves, whose keys are in one slot.
impl Body for Vec<Move> {
    type Output = ();

    async fn attempt(&mut self, call: &mut Call<'_>) -> Result<Attempt<()>> {
        let (mut extras, gone) = (Extras::default(), Arc::new(Gone));
        for Move { take, to } in &*self {
            if let Some((key, fields)) = to.clone() {
                extras
                    .writes
                    .push(Write { key, operation: Operation::Append { fields, is_moved: true } });
            }
            take.clone().add_to(&mut extras, gone.clone());
        }
        let proposal = &mut Proposal { extras: Some(Box::new(extras)), ..Proposal::default() };
        let offer = call.propose(proposal, Run::default(), Instant::now())?;
        Ok(Attempt { output: (), offer: Some(offer) })
    }
}
