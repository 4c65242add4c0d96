//! The comparison for a value that was read back, and whose plain trace differs.

use std::cell::RefCell;

use serde::Serialize;

use super::blur::{Blur, Detail};
use super::flaw::Flaw;
use super::trace::loose_trace;

/// A few units in the last place, which a time loses on its way through seconds in an `f64`.
const TOLERANCE: f64 = 4.0 * f64::EPSILON;

/// What equal values have in common.
///
/// The order within sequences and maps does not count, since serde shows a `HashSet` as a
/// sequence. Nor do the sign of a decimal zero and the last bits of an `f64`. No format alters
/// those: only a type's own conversions do.
#[derive(Debug)]
pub(super) struct Likeness {
    trace: Vec<u8>,
    floats: Vec<f64>,
}

impl Likeness {
    pub fn of(value: &impl Serialize, detail: Detail) -> Result<Self, Flaw> {
        let blur = Blur { detail, floats: RefCell::default() };
        let trace = loose_trace(value, &blur)?;
        let mut floats = blur.floats.into_inner();
        floats.sort_unstable_by(f64::total_cmp);
        Ok(Self { trace, floats })
    }
}

impl PartialEq for Likeness {
    fn eq(&self, other: &Self) -> bool {
        let close = |(a, b): (&f64, &f64)| (a - b).abs() <= a.abs() * TOLERANCE;
        self.trace == other.trace && self.floats.iter().zip(&other.floats).all(close)
    }
}
