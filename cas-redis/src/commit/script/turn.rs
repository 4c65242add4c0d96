//! Claims and releases, as `turn.lua` describes them.

use std::sync::LazyLock;

use cas_core::backend::{Sending, TurnAction, TurnId, TurnOutcome, TurnRequest};
use cas_core::{Key, Result};

use super::notes::Note;
use super::packer::Packer;
use super::{Known, Request, Source};
use crate::client::resp::List;
use crate::commit::millis;

const REFUSED: i64 = 3;

impl Request for TurnRequest {
    type Outcome = TurnOutcome;

    fn source() -> &'static Source {
        static SOURCE: LazyLock<Source> = LazyLock::new(|| Source::of(&[include_str!("turn.lua")]));
        &SOURCE
    }

    fn keys(&self) -> impl Iterator<Item = &Key> + Clone {
        self.keys.iter()
    }

    fn key(&self) -> &Key {
        &self.keys[0]
    }

    fn sending(&self) -> &Sending {
        &self.sending
    }

    fn pack<'r>(requests: impl Iterator<Item = &'r Self>, _: &Known<'_>, packer: &mut Packer) {
        let requests: Vec<&Self> = requests.collect();
        packer.array(requests.len());
        for request in requests {
            packer.options(|entries| {
                entries.add("keys").integer(request.keys.len() as u64);
                entries.add("id").integer(request.id.get());
                match request.action {
                    TurnAction::Claim { length, waited } => {
                        entries.add("length").integer(millis(length));
                        entries.add("waited").integer(millis(waited));
                    }
                    TurnAction::Release => {}
                }
            });
        }
    }

    fn plain_outcome() -> Option<TurnOutcome> {
        Some(TurnOutcome::Done)
    }

    fn outcome(
        &self,
        code: i64,
        note: &mut Note<'_, '_>,
        _: &mut List<'_>,
    ) -> Option<Result<TurnOutcome>> {
        let (is_next, holder) = (note.integer()? == 1, note.integer()?.try_into().ok()?);
        (code == REFUSED).then(|| Ok(TurnOutcome::Refused { is_next, holder: TurnId::new(holder) }))
    }
}
