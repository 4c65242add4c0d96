//! Saying which entries of an index a query is for.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Bound;

use smallvec::{SmallVec, smallvec};

use super::operand::{Operand, OperandRange, TextKey};
use super::spans::Spans;
use crate::backend::Span;
use crate::entity::{IndexSpec, Values, Versioned};
use crate::index::value::Indexable;
use crate::model::{Error, ErrorKind, Result};

/// The most values in an `any_of`, or combinations of them in several.
const MAX_CHOICES: usize = 1000;

/// An index of `T`, as in `Order::INDEXES.by_customer`, with the values that are fixed so far.
///
/// `Rest` lists the types of the fields that are still free, as `(A, (B, ()))`. Give it to
/// [`Repo::find`](crate::Repo::find) as it is, or narrow it first. It is `Copy` until then.
///
/// ```
/// use cas_core::Versioned;
///
/// #[derive(Versioned, Clone)]
/// #[versioned(index(by_customer = (customer, placed)))]
/// struct Order { id: u64, customer: String, placed: i64 }
///
/// let by_customer = Order::INDEXES.by_customer;
/// let of_ada = by_customer.eq("ada");
/// let recent = by_customer.any_of(["ada", "bo"]).range(1_700_000_000..);
/// let suggested = by_customer.starts_with("ad");
/// ```
#[must_use]
pub struct Index<T, Rest, Fixed = ()> {
    /// The place of the index among those of `T`.
    index: usize,
    fixed: Fixed,
    types: PhantomData<fn() -> (T, Rest)>,
}

/// The values to which the first fields of an [`Index`] have been fixed.
#[derive(Clone, Debug)]
pub struct Narrowed {
    /// Each has a value for all of those fields.
    choices: SmallVec<[Values; 1]>,
    fields: usize,
}

/// The entities of `T` that have an entry within some bounds in one index. [`Index`] makes one.
#[must_use]
pub struct Selection<T> {
    index: usize,
    /// The lower and the upper bound of each range.
    ranges: SmallVec<[[Bound<Values>; 2]; 1]>,
    /// How many fields are fixed.
    fields: usize,
    entity: PhantomData<fn() -> T>,
}

impl<T, Rest> Index<T, Rest> {
    #[doc(hidden)]
    pub const fn __new(index: usize) -> Self {
        Self { index, fixed: (), types: PhantomData }
    }
}

impl<T, Next: Indexable, Rest, Fixed: Into<Narrowed>> Index<T, (Next, Rest), Fixed> {
    /// Keeps the entities whose next field equals `value`.
    pub fn eq(self, value: impl Operand<Next::Value>) -> Index<T, Rest, Narrowed> {
        self.any_of([value])
    }

    /// Keeps the entities whose next field equals any of up to 1,000 `values`. They still come in the
    /// order of the index.
    pub fn any_of(
        self,
        values: impl IntoIterator<Item: Operand<Next::Value>>,
    ) -> Index<T, Rest, Narrowed> {
        let Narrowed { choices: earlier, fields } = self.fixed.into();
        let mut choices = SmallVec::new();
        for value in values.into_iter().take(MAX_CHOICES + 1) {
            // One too many is enough for the query to be refused.
            let earlier = earlier.iter().take(MAX_CHOICES + 1 - choices.len());
            choices.extend(earlier.map(|fixed| Self::after(fixed, |it| value.__encode(it))));
        }
        let fixed = Narrowed { choices, fields: fields + 1 };
        Index { index: self.index, fixed, types: PhantomData }
    }

    /// Keeps the entities whose next field is within `range`.
    pub fn range(self, range: impl OperandRange<Next::Value>) -> Selection<T> {
        Selection::of(self, |fixed| {
            range.__bounds().map(|end| match end {
                Bound::Unbounded => Bound::Included(fixed.clone()),
                end => end.map(|operand| Self::after(fixed, |it| operand.__encode(it))),
            })
        })
    }

    /// Keeps the entities whose next field is text that begins with `prefix`.
    pub fn starts_with(self, prefix: impl AsRef<str>) -> Selection<T>
    where
        Next::Value: TextKey,
    {
        Selection::of(self, |fixed| {
            let mut start =
                Self::after(fixed, |it| Next::Value::__encode_text(prefix.as_ref(), it));
            start.leave_text_open();
            all_that_begin_with(&start)
        })
    }

    /// The `fixed` values, and then what `encode` writes for the next field.
    fn after(fixed: &Values, encode: impl FnOnce(&mut Values)) -> Values {
        let mut values = fixed.clone();
        values.add(Next::ABSENCE, encode);
        values
    }
}

fn all_that_begin_with(start: &Values) -> [Bound<Values>; 2] {
    [Bound::Included(start.clone()), Bound::Included(start.clone())]
}

impl<T> Selection<T> {
    /// `bounds` gives the range for each choice of fixed values.
    fn of<Rest>(
        index: Index<T, Rest, impl Into<Narrowed>>,
        bounds: impl Fn(&Values) -> [Bound<Values>; 2],
    ) -> Self {
        let Narrowed { choices, fields } = index.fixed.into();
        let ranges = choices.iter().map(bounds).collect();
        Self { index: index.index, ranges, fields, entity: PhantomData }
    }
}

impl<T: Versioned> Selection<T> {
    /// The place of its index among those of `T`.
    pub(super) fn place(&self) -> usize {
        self.index
    }

    fn index(&self) -> &'static IndexSpec {
        &T::SCHEMA.indexes[self.index]
    }

    /// Whether one entity can have several of the selected entries.
    pub(super) fn may_repeat(&self) -> bool {
        let index = self.index();
        index.has_many_keys && (self.ranges.len() > 1 || self.fields < index.width)
    }

    /// The selected entries in `scope`. A value that is NaN equals nothing, and selects none.
    pub(super) fn spans(&self, scope: &str) -> Result<Spans> {
        if self.ranges.len() > MAX_CHOICES {
            let message =
                format!("`any_of` takes {MAX_CHOICES} values, or combinations of them, at most");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let start = self.index().id.start_in(scope);
        let end = |bound: &Bound<Values>, is_upper: bool| {
            let (Bound::Included(values) | Bound::Excluded(values)) = bound else { return None };
            let at = [&start, values.bytes()?].concat();
            Some(if matches!(bound, Bound::Included(_)) == is_upper {
                Span::beyond(&at)
            } else {
                at
            })
        };
        let span = |[from, to]: &[_; 2]| Some(Span { from: end(from, false)?, to: end(to, true)? });
        Ok(self.ranges.iter().filter_map(span).collect())
    }
}

impl From<()> for Narrowed {
    fn from((): ()) -> Self {
        Self { choices: smallvec![Values::default()], fields: 0 }
    }
}

impl<T, Rest, Fixed: Into<Narrowed>> From<Index<T, Rest, Fixed>> for Selection<T> {
    fn from(index: Index<T, Rest, Fixed>) -> Self {
        Self::of(index, all_that_begin_with)
    }
}

impl<T> Clone for Selection<T> {
    fn clone(&self) -> Self {
        Self { ranges: self.ranges.clone(), ..*self }
    }
}

impl<T, Rest, Fixed: Clone> Clone for Index<T, Rest, Fixed> {
    fn clone(&self) -> Self {
        Self { fixed: self.fixed.clone(), ..*self }
    }
}

impl<T, Rest> Copy for Index<T, Rest> {}

impl<T: Versioned> fmt::Debug for Selection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("index", &self.index().name).finish_non_exhaustive()
    }
}

impl<T: Versioned, Rest, Fixed> fmt::Debug for Index<T, Rest, Fixed> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&T::SCHEMA.indexes[self.index].name).finish()
    }
}
