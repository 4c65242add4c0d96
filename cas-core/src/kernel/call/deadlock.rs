//! Finds leases that wait for each other in a circle, in one store or across several.
//!
//! This is Mitchell and Merritt's algorithm. A call that waits inside a lease shows a label beside
//! that lease, reads the label beside the lease that it waits for, and shows the larger of the two.
//! Labels so travel against the direction of waiting, and a call that reads its own is in a circle.
//! A label is shown as the id of a turn on a key that names no record.

use std::time::Duration;

use tokio::time::sleep;

use super::caller::Caller;
use super::claim::AHEAD_OF_ALL;
use crate::backend::{Claim, Refusal, TurnAction, TurnId, TurnOutcome};
use crate::kernel::KeyId;
use crate::model::{Error, ErrorKind, Key};

const ROUND: Duration = Duration::from_millis(25);
/// The label of a call that has left can go on circling. So each picks a larger one this often.
const ROUNDS_PER_LABEL: u32 = 16;
/// How long a label is shown for. Its claim has waited longest, which puts it ahead of the readers.
const SHOWN_FOR: Duration = Duration::from_millis(500);

/// The label that a call shows. Dropping it takes it down.
struct Shown<'a> {
    caller: Caller<'a>,
    places: Vec<Key>,
    label: Option<TurnId>,
}

impl Caller<'_> {
    /// Ends only if the holder of a lease on `wanted` waits for a lease that the call is inside of.
    pub async fn find_deadlock(self, wanted: &[KeyId]) -> Error {
        let prefix = self.client.kernel.settings.helper_prefix();
        let place = |key: &Key| Key::from(&*format!("{prefix}waits:{key}"));
        let places = self.enclosing_leases().map(place).collect();
        let wanted: Vec<Key> = self.client.kernel.with(|state| {
            wanted.iter().map(|&key| state.keys.merger.name(key).0.clone()).collect()
        });
        let (mut shown, mut own) = (Shown { caller: self, places, label: None }, None);
        for round in (0..ROUNDS_PER_LABEL).cycle() {
            sleep(ROUND).await;
            let mut largest = own;
            for key in &wanted {
                let reader = TurnId::from_bits(rand::random());
                // A refusal says who has the turn, and a grant of no length stops nobody.
                let read = TurnAction::Claim(Claim::default());
                let outcome = self.ask(vec![place(key)], reader, read, false).await;
                let Some(Ok(TurnOutcome::Refused(Refusal { holder, .. }))) = outcome else {
                    continue;
                };
                if holder.is_some() && holder == own {
                    return self.deadlock(key);
                }
                largest = largest.max(holder);
            }
            if round == 0 {
                let step = u64::from(rand::random::<u32>());
                own = Some(TurnId::from_bits(largest.map_or(0, TurnId::get) + step));
            }
            shown.show(largest.max(own)).await;
        }
        unreachable!("the rounds never end")
    }

    fn deadlock(self, wanted: &Key) -> Error {
        let held: Vec<_> = self.enclosing_leases().map(|it| it.abridged().to_string()).collect();
        let message = format!(
            "deadlock: this write is inside `update_locked` on {}, and whoever has the lease here \
             is waiting for that one; nest leases in one order everywhere, or use a transaction",
            held.join(" and "),
        );
        Error::at(wanted, ErrorKind::InvalidInput, message)
    }
}

impl Shown<'_> {
    async fn show(&mut self, label: Option<TurnId>) {
        if self.label != label {
            self.take_down();
            self.label = label;
        }
        let Some(label) = label else { return };
        let show = Claim { length: SHOWN_FOR, waited: AHEAD_OF_ALL, ..Claim::default() };
        for place in &self.places {
            self.caller.ask(vec![place.clone()], label, TurnAction::Claim(show), true).await;
        }
    }

    fn take_down(&mut self) {
        let Some(label) = self.label.take() else { return };
        self.caller.client.kernel.with(|state| {
            self.places.iter().for_each(|place| state.keys.release(vec![place.clone()], label));
        });
    }
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.take_down();
    }
}
