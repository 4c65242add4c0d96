use super::adapter::{Adapter, Through};
use super::format::{FieldVisitor, Format};
use super::rules::Rules;
use super::snapshot::Snapshot;
use super::trace::{has_trace, trace};
use crate::entity::Versioned;
use crate::model::{Record, Result};

/// Enough for an ordinary entity, so that all traces of an update share one allocation.
const CAPACITY: usize = 512;

const LEN: usize = size_of::<usize>();

/// The fields of the old value, to which those of the new one are compared in turn.
///
/// The default has no fields, and so differs from every value.
#[derive(Debug, Default)]
pub(super) struct Baseline<'a> {
    /// The plain fields, unless they are traced like the others.
    snapshot: Option<Snapshot<'a>>,
    /// Each other field's trace after its length, and from `end` on, scratch space.
    traces: Vec<u8>,
    /// Where the next field to compare begins.
    next: usize,
    end: usize,
}

/// About how many bytes the fields of `entity` take.
pub(crate) fn rough_size<T: Versioned>(entity: &T) -> usize {
    Baseline::of(entity, None).map_or(0, |baseline| baseline.end)
}

/// Copies the plain fields of `entity`.
#[inline]
fn fill<T: Versioned>(snapshot: &mut Snapshot<'_>, entity: &T) -> Result<()> {
    snapshot.reset(T::SCHEMA.fields.len());
    entity.__visit(snapshot)
}

impl<'a> Baseline<'a> {
    #[inline]
    pub(super) fn of<T: Versioned>(old: &T, mut snapshot: Option<Snapshot<'a>>) -> Result<Self> {
        if let Some(snapshot) = snapshot.as_mut().filter(|it| !it.is_current()) {
            fill(snapshot, old)?;
        }
        let mut baseline = Self { snapshot, traces: Vec::with_capacity(CAPACITY), next: 0, end: 0 };
        old.__visit(&mut baseline)?;
        Ok(baseline)
    }

    /// Leaves the plain fields of `new` for the next update, if that starts from `record`.
    #[inline]
    pub(super) fn leave_snapshot<T: Versioned>(&mut self, new: &T, record: &Record) {
        if let Some(mut snapshot) = self.snapshot.take()
            && fill(&mut snapshot, new).is_ok()
        {
            snapshot.leave_for(record);
        }
    }

    /// Whether `value` differs from the old value's next field, which is at `index`.
    #[inline]
    pub(super) fn next_differs<A: Adapter>(
        &mut self,
        index: usize,
        value: &A::Value,
        rules: &Rules<A::Value>,
    ) -> bool {
        if let (Some(copying), Some(snapshot)) = (&rules.copying, &self.snapshot) {
            return !snapshot.has(index, copying, value);
        }
        let Some((len, rest)) = self.traces[self.next..self.end].split_first_chunk() else {
            return true;
        };
        let old = &rest[..usize::from_ne_bytes(*len)];
        self.next += LEN + old.len();
        !has_trace(&Through::<A>(value), old)
    }

    /// A buffer to append to. What was appended earlier is gone.
    #[inline]
    pub(super) fn scratch(&mut self) -> &mut Vec<u8> {
        self.traces.truncate(self.end);
        &mut self.traces
    }
}

impl FieldVisitor for Baseline<'_> {
    #[inline]
    fn field<F: Format, A: Adapter>(
        &mut self,
        _: usize,
        value: &A::Value,
        rules: Rules<A::Value>,
    ) -> Result<()> {
        if rules.copying.is_some() && self.snapshot.is_some() {
            return Ok(());
        }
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
