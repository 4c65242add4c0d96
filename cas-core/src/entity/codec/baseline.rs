use serde::Serialize;

use super::adapter::{Adapter, Through};
use super::format::{FieldVisitor, Format};
use super::rules::Rules;
use super::trace::{has_trace, trace};
use crate::entity::Versioned;
use crate::model::Result;

/// Enough for an ordinary entity, so that all traces of an update share one allocation.
const CAPACITY: usize = 512;

const LEN: usize = size_of::<usize>();

/// The fields of the old value, to which those of the new one are compared in turn.
///
/// The default has no fields, and so differs from every value.
#[derive(Debug, Default)]
pub(super) struct Baseline {
    /// Each field's trace after its length, and from `end` on, scratch space.
    traces: Vec<u8>,
    /// Where the next field to compare begins.
    next: usize,
    end: usize,
}

/// About how many bytes the fields of `entity` take.
pub(crate) fn rough_size<T: Versioned>(entity: &T) -> usize {
    Baseline::of(entity).map_or(0, |baseline| baseline.end)
}

impl Baseline {
    pub(super) fn of<T: Versioned>(old: &T) -> Result<Self> {
        let mut baseline = Self { traces: Vec::with_capacity(CAPACITY), ..Self::default() };
        old.__visit(&mut baseline)?;
        Ok(baseline)
    }

    /// Whether `value` differs from the old value's next field.
    #[inline]
    pub(super) fn next_differs(&mut self, value: &impl Serialize) -> bool {
        let Some((len, rest)) = self.traces[self.next..self.end].split_first_chunk() else {
            return true;
        };
        let old = &rest[..usize::from_ne_bytes(*len)];
        self.next += LEN + old.len();
        !has_trace(value, old)
    }

    /// A buffer to append to. What was appended earlier is gone.
    #[inline]
    pub(super) fn scratch(&mut self) -> &mut Vec<u8> {
        self.traces.truncate(self.end);
        &mut self.traces
    }
}

impl FieldVisitor for Baseline {
    fn field<F: Format, A: Adapter>(
        &mut self,
        _: usize,
        value: &A::Value,
        _: Rules<A::Value>,
    ) -> Result<()> {
        self.traces.extend([0; LEN]);
        let start = self.traces.len();
        // An empty trace equals no other, so a closure can still replace the value.
        if trace(&Through::<A>(value), &mut self.traces).is_err() {
            self.traces.truncate(start);
        }
        self.end = self.traces.len();
        self.traces[start - LEN..start].copy_from_slice(&(self.end - start).to_ne_bytes());
        Ok(())
    }
}
