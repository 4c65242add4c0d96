//! Increments, as `increment.lua` describes them.

use std::iter;
use std::sync::{Arc, LazyLock};

use cas_core::backend::{Addition, Check, IncrementOutcome, IncrementRequest, Sending, Ttl};
use cas_core::{Key, Record, Result};

use super::notes::Note;
use super::packer::Packer;
use super::{Known, ScriptRequest, ScriptSource};
use crate::client::resp::List;

const JUDGED: i64 = 3;
const DECLINED: i64 = 4;

impl ScriptRequest for IncrementRequest {
    type Outcome = IncrementOutcome;

    fn source() -> &'static ScriptSource {
        static SOURCE: LazyLock<ScriptSource> = LazyLock::new(|| {
            ScriptSource::of(&[include_str!("checks.lua"), include_str!("increment.lua")])
        });
        &SOURCE
    }

    fn keys(&self) -> impl Iterator<Item = &Key> + Clone {
        iter::once(&self.key)
    }

    fn key(&self) -> &Key {
        &self.key
    }

    fn sending(&self) -> &Sending {
        &self.sending
    }

    fn shared_checks(&self) -> impl Iterator<Item = (usize, &Arc<Check>)> {
        self.shared_check.iter().enumerate()
    }

    fn pack<'r>(requests: impl Iterator<Item = &'r Self>, _: &mut Known<'r>, packer: &mut Packer) {
        let mut forms: Vec<&Self> = Vec::new();
        packer.runs(|runs| {
            for request in requests {
                if !forms.last().is_some_and(|form| form.has_form_of(request)) {
                    forms.push(request);
                }
                let packer =
                    runs.begin(1 + 3 * request.additions.len()).integer(forms.len() as u64);
                request.additions.iter().for_each(|addition| pack_addition(packer, addition));
            }
        });
        packer.array(forms.len());
        forms.into_iter().for_each(|form| pack_form(packer, form));
    }

    fn plain_outcome() -> Option<IncrementOutcome> {
        None
    }

    fn outcome(
        &self,
        code: i64,
        note: &mut Note<'_, '_>,
        _: &mut List<'_>,
    ) -> Option<Result<IncrementOutcome>> {
        Some(Ok(match code {
            JUDGED => {
                let (value, number) = (note.integer()?.into(), note.integer()?.try_into().ok()?);
                let fields = (0..note.list()? / 2).map(|_| note.text().zip(note.text()));
                IncrementOutcome::Judged { value, number, record: fields.collect::<Option<_>>()? }
            }
            DECLINED => IncrementOutcome::Declined,
            _ => return None,
        }))
    }
}

fn pack_form(packer: &mut Packer, request: &IncrementRequest) {
    let (lowest, highest) = request.range;
    packer.array(8).text(request.field).float(lowest as f64).float(highest as f64);
    match request.schema {
        1 => packer.boolean(false),
        schema => packer.text(itoa::Buffer::new().format(schema)),
    };
    // New for each sending: after a failover, a resend may meet another state with the same number.
    packer.text(format!("{:016x}", rand::random::<u64>())).ttl(request.ttl);
    match request.initial.as_ref().and_then(|(it, ttl)| Some((it, it.version()?, *ttl))) {
        Some((record, version, ttl)) => {
            packer.array(2 + 2 * record.fields().len());
            packer.text(Record::VERSION_FIELD).text(version.to_bytes());
            record
                .fields()
                .fold(&mut *packer, |all, (name, value)| all.text(name).text(value))
                .ttl(ttl)
        }
        None => packer.boolean(false).ttl(Ttl::Keep),
    };
}

/// Rounding to doubles is harmless: it changes only numbers far beyond those that the script adds.
fn pack_addition(packer: &mut Packer, addition: &Addition) {
    let sign = if addition.subtract { -1.0 } else { 1.0 };
    packer.float(sign * addition.amount as f64);
    packer.float(addition.min as f64).float(addition.max as f64);
}
