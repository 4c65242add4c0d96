//! Claims and releases, as `turn.lua` describes them.

use std::sync::LazyLock;

use cas_core::backend::{Refusal, Sending, TurnAction, TurnId, TurnOutcome, TurnRequest};
use cas_core::{Key, Result};

use super::notes::Note;
use super::packer::Packer;
use super::{Known, ScriptRequest, ScriptSource};
use crate::client::read::record_as;
use crate::client::resp::List;
use crate::commit::time::millis;

const REFUSED: i64 = 3;
const GRANTED: i64 = 4;

impl ScriptRequest for TurnRequest {
    type Outcome = TurnOutcome;

    fn source() -> &'static ScriptSource {
        static SOURCE: LazyLock<ScriptSource> =
            LazyLock::new(|| ScriptSource::of(&[include_str!("turn.lua")]));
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

    fn pack<'r>(requests: impl Iterator<Item = &'r Self>, _: &mut Known<'r>, packer: &mut Packer) {
        let requests: Vec<&Self> = requests.collect();
        packer.array(requests.len());
        for request in requests {
            packer.options(|entries| {
                entries.add("keys").integer(request.keys.len() as u64);
                entries.add("id").integer(request.id.get());
                match request.action {
                    TurnAction::Claim(claim) => {
                        entries.add("length").integer(millis(claim.length));
                        entries.add("waited").integer(millis(claim.waited));
                        entries.add("ticket").integer(claim.ticket);
                        entries.flag("wants_records", claim.wants_records);
                    }
                    TurnAction::Release => {}
                }
            });
        }
    }

    fn plain_outcome() -> Option<TurnOutcome> {
        Some(TurnOutcome::Released)
    }

    fn outcome(
        &self,
        code: i64,
        note: &mut Note<'_, '_>,
        records: &mut List<'_>,
    ) -> Option<Result<TurnOutcome>> {
        let mut number = || u64::try_from(note.integer()?).ok();
        Some(Ok(match code {
            REFUSED => {
                let (is_next, holder) = (number()? == 1, TurnId::new(number()?));
                TurnOutcome::Refused(Refusal {
                    is_next,
                    holder,
                    ticket: number()?,
                    ahead: number()?,
                })
            }
            GRANTED => {
                let (behind, _first, last) = (number()?, number()?, number()?);
                let keys = if last == 0 { &[] } else { &self.keys[..] };
                let read = keys
                    .iter()
                    .map(|key| Some(record_as(key, key.is_for_string(), records.next()?)));
                // The turn stands even if a record cannot be read. The caller's own read finds out why.
                let records = read.collect::<Option<Vec<_>>>()?.into_iter().collect::<Result<_>>();
                TurnOutcome::Granted { behind, records: records.unwrap_or_default() }
            }
            _ => return None,
        }))
    }
}
