//! What a write needs to know about a field, and the proof that a value reads back equal.

use std::marker::PhantomData;

use super::adapter::{Adapter, Through};
use super::blur::Detail;
use super::copying::Copying;
use super::flaw::Flaw;
use super::likeness::Likeness;
use super::plain::Plain;
use super::trace::trace;

/// Makes the value of a field that is not stored, if the field has a `default`.
pub type Fallback<V> = Option<fn() -> V>;

type Equality<V> = Option<fn(&V, &V) -> bool>;
type Length<V> = Option<fn(&V) -> usize>;

/// The functions that go with a field of type `V`.
#[derive(Debug)]
pub struct Rules<V> {
    /// Its `default`.
    pub default: Fallback<V>,
    /// Its `skip_serializing_if`.
    pub omit: Option<fn(&V) -> bool>,
    /// The type's `==`, if it has one.
    pub equal: Equality<V>,
    /// Counts the elements of a collection that goes through an adapter.
    pub len: Length<V>,
    /// Present if the field is plain and has no adapter.
    pub copying: Option<Copying<V>>,
}

impl<V> Rules<V> {
    pub(super) const NONE: Self =
        Self { default: None, omit: None, equal: None, len: None, copying: None };

    /// Fails unless `copy`, which was read back, is `value`, whose trace ends `scratch` from `start`.
    #[inline]
    pub(super) fn confirm<A: Adapter<Value = V>>(
        &self,
        value: &V,
        copy: &V,
        scratch: &mut Vec<u8>,
        start: usize,
    ) -> Result<(), Flaw> {
        // An adapter may round, but `["a|b"]` must not come back as two elements.
        if self.len.is_some_and(|len| len(value) != len(copy)) {
            return Err(Flaw::Unfaithful);
        }
        let end = scratch.len();
        trace(&Through::<A>(copy), scratch).map_err(|_| Flaw::Unfaithful)?;
        let same = scratch[start..end] == scratch[end..];
        scratch.truncate(end);
        if same || self.alike::<A>(value, copy)? { Ok(()) } else { Err(Flaw::Unfaithful) }
    }

    /// A type may tidy the text that it reads, and then its `==` decides. That alone is not
    /// enough, since it may compare only part of a value.
    #[cold]
    fn alike<A: Adapter<Value = V>>(&self, value: &V, copy: &V) -> Result<bool, Flaw> {
        let equal = self.equal.is_some_and(|equal| equal(value, copy));
        let detail = if equal { Detail::WithoutText } else { Detail::Full };
        Ok(Likeness::of(&Through::<A>(value), detail)?
            == Likeness::of(&Through::<A>(copy), detail)?)
    }
}

/// Finds the traits that a field's type has, without requiring them.
///
/// Where the bound of an inherent constant fails, its name means the constant of [`Lacking`].
#[derive(Debug)]
pub struct Abilities<V>(PhantomData<V>);

impl<V: PartialEq> Abilities<V> {
    /// For [`Rules::equal`].
    pub const EQUAL: Equality<V> = Some(V::eq);
}

impl<V> Abilities<V>
where
    for<'a> &'a V: IntoIterator,
{
    /// For [`Rules::len`].
    pub const LEN: Length<V> = Some(|value| value.into_iter().count());
}

impl<V: Plain> Abilities<V> {
    /// About how many bytes a value has on the heap, if its type is plain.
    pub const HEAP_SIZE: Length<V> = Some(V::heap_size);
}

impl<V: Plain + Clone + Eq + Send + 'static> Abilities<V> {
    /// For [`Rules::copying`].
    pub const COPYING: Option<Copying<V>> = Some(Copying::NEW);
}

/// The [`Abilities`] of a type that has none.
pub trait Lacking<V> {
    /// For [`Rules::equal`].
    const EQUAL: Equality<V> = None;
    /// For [`Rules::len`].
    const LEN: Length<V> = None;
    /// The type is not plain.
    const HEAP_SIZE: Length<V> = None;
    /// For [`Rules::copying`].
    const COPYING: Option<Copying<V>> = None;
}

impl<V> Lacking<V> for Abilities<V> {}
