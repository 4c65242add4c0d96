//! Saying which entries of an index a query is for.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use super::Indexable;
use crate::backend::Span;
use crate::entity::{IndexSpec, Values, Versioned};

/// An index of `T`, as in `Order::INDEXES.by_customer`, with the values that are fixed so far.
///
/// `Rest` lists the types of the fields that are still free, as `(A, (B, ()))`. Give it to
/// [`Repository::find`](crate::Repository::find) as it is, or narrow it first.
///
/// ```
/// use cas_core::Versioned;
///
/// #[derive(Versioned, Clone)]
/// #[versioned(index(by_customer = (customer, placed)))]
/// struct Order { id: u64, customer: String, placed: i64 }
///
/// let every_order = Order::INDEXES.by_customer;
/// let of_ada = Order::INDEXES.by_customer.eq("ada");
/// let recent = Order::INDEXES.by_customer.eq("ada").range(1_700_000_000..);
/// ```
#[must_use]
pub struct Index<T, Rest> {
    selection: Selection<T>,
    rest: PhantomData<fn() -> Rest>,
}

/// The entities of `T` whose entries in one index are within some bounds. [`Index`] makes one.
#[must_use]
pub struct Selection<T> {
    /// The place of the index among those of `T`.
    index: usize,
    fixed: Values,
    /// Each has the fixed values, and then its own.
    bounds: (Bound<Values>, Bound<Values>),
    entity: PhantomData<fn() -> T>,
}

/// What a field whose values are `V` can be compared with: a `V`, a `&V`, or for a string a `&str`.
#[diagnostic::on_unimplemented(message = "a field of `{V}` cannot be compared with `{Self}`")]
pub trait Operand<V> {
    #[doc(hidden)]
    fn __encode(&self, values: &mut Values);
}

/// Any of Rust's ranges, or a pair of [`Bound`]s, of an [`Operand`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a range of `{V}`")]
pub trait OperandRange<V> {
    #[doc(hidden)]
    fn __bounds(&self, fixed: &Values) -> (Bound<Values>, Bound<Values>);
}

impl<T, Rest> Index<T, Rest> {
    #[doc(hidden)]
    pub const fn __new(index: usize) -> Self {
        let bounds = (Bound::Unbounded, Bound::Unbounded);
        let selection = Selection { index, fixed: Values::new(), bounds, entity: PhantomData };
        Self { selection, rest: PhantomData }
    }
}

impl<T, Next: Indexable, Rest> Index<T, (Next, Rest)> {
    /// Keeps the entities whose next field equals `value`.
    pub fn eq(mut self, value: impl Operand<Next::Value>) -> Index<T, Rest> {
        value.__encode(&mut self.selection.fixed);
        Index { selection: self.selection, rest: PhantomData }
    }

    /// Keeps the entities whose next field is within `range`.
    pub fn range(self, range: impl OperandRange<Next::Value>) -> Selection<T> {
        Selection { bounds: range.__bounds(&self.selection.fixed), ..self.selection }
    }
}

impl<T: Versioned> Selection<T> {
    pub(crate) fn index(&self) -> &'static IndexSpec {
        &T::SCHEMA.indexes[self.index]
    }

    /// The selected entries in `scope`. There are none if a value is NaN, which equals nothing.
    pub(crate) fn span(&self, scope: &str) -> Span {
        let start = self.index().id.start_in(scope);
        let at = |values: &Values| Some([&start, values.bytes()?].concat());
        let beyond = |values: &Values| Some(Span::beyond(&at(values)?));
        let from = match &self.bounds.0 {
            Bound::Included(values) => at(values),
            Bound::Excluded(values) => beyond(values),
            Bound::Unbounded => at(&self.fixed),
        };
        let to = match &self.bounds.1 {
            Bound::Included(values) => beyond(values),
            Bound::Excluded(values) => at(values),
            Bound::Unbounded => beyond(&self.fixed),
        };
        let (from, to) = from.zip(to).filter(|(from, to)| from < to).unwrap_or_default();
        Span { from, to }
    }
}

impl<V: Indexable> Operand<V> for V {
    fn __encode(&self, values: &mut Values) {
        Indexable::__encode(self, values);
    }
}

impl<V: Indexable> Operand<V> for &V {
    fn __encode(&self, values: &mut Values) {
        Indexable::__encode(*self, values);
    }
}

impl Operand<String> for &str {
    fn __encode(&self, values: &mut Values) {
        Indexable::__encode(*self, values);
    }
}

macro_rules! ranges {
    ($($range:ty),*) => {$(
        impl<V, O: Operand<V>> OperandRange<V> for $range {
            fn __bounds(&self, fixed: &Values) -> (Bound<Values>, Bound<Values>) {
                let after_fixed = |operand: &O| {
                    let mut values = fixed.clone();
                    operand.__encode(&mut values);
                    values
                };
                (self.start_bound().map(after_fixed), self.end_bound().map(after_fixed))
            }
        }
    )*};
}

ranges!(Range<O>, RangeInclusive<O>, RangeFrom<O>, RangeTo<O>, RangeToInclusive<O>);
ranges!((Bound<O>, Bound<O>));

impl<V> OperandRange<V> for RangeFull {
    fn __bounds(&self, _: &Values) -> (Bound<Values>, Bound<Values>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

impl<T, Rest> From<Index<T, Rest>> for Selection<T> {
    fn from(index: Index<T, Rest>) -> Self {
        index.selection
    }
}

impl<T> Clone for Selection<T> {
    fn clone(&self) -> Self {
        Self { fixed: self.fixed.clone(), bounds: self.bounds.clone(), ..*self }
    }
}

impl<T, Rest> Clone for Index<T, Rest> {
    fn clone(&self) -> Self {
        Self { selection: self.selection.clone(), rest: PhantomData }
    }
}

impl<T: Versioned> fmt::Debug for Selection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("index", &self.index().name).finish_non_exhaustive()
    }
}

impl<T: Versioned, Rest> fmt::Debug for Index<T, Rest> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.selection.index().name).finish()
    }
}
