use std::fmt;
use std::marker::PhantomData;

use crate::entity::{Field, Versioned};
use crate::model::Addition;

/// An addition to an integer field of `T`, for [`Repo::increment`](crate::Repo::increment).
///
/// Start from one of the type's `FIELDS`, with [`plus`](Field::plus) or [`minus`](Field::minus).
#[must_use]
pub struct Increment<T, N = i128> {
    pub(crate) field: &'static str,
    /// Whether a server can do the sum, because the field is a number stored under one name.
    pub(crate) plain: bool,
    pub(crate) access: Accessor<T>,
    pub(crate) range: (i128, i128),
    pub(crate) addition: Addition,
    pub(crate) initial: Option<T>,
    integer: PhantomData<N>,
}

type Accessor<T> = Box<dyn (Fn(&mut T) -> &mut dyn sealed::Wide) + Send + Sync>;

/// The types of field that can be incremented: every primitive integer but `u128`.
pub trait Integer: sealed::Wide + Copy + Default + Send + Sync + 'static {}

pub(crate) mod sealed {
    /// An integer seen as an `i128`.
    pub trait Wide {
        fn get(&self) -> i128;
        /// `value` is within `range`.
        fn set(&mut self, value: i128);
        fn range(&self) -> (i128, i128);
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Integer for $integer {}

        impl sealed::Wide for $integer {
            fn get(&self) -> i128 {
                *self as i128
            }

            fn set(&mut self, value: i128) {
                *self = value as Self;
            }

            fn range(&self) -> (i128, i128) {
                (Self::MIN as i128, Self::MAX as i128)
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 usize);

impl<T: Versioned, N: Integer> Field<T, N> {
    /// Adds `amount` to this field.
    pub fn plus(self, amount: N) -> Increment<T, N> {
        self.increment(Addition::of(amount.get(), amount.range()))
    }

    /// Takes `amount` from this field.
    pub fn minus(self, amount: N) -> Increment<T, N> {
        self.increment(Addition { subtract: true, ..Addition::of(amount.get(), amount.range()) })
    }

    fn increment(self, addition: Addition) -> Increment<T, N> {
        let accessor = self.accessor();
        Increment {
            field: self.name(),
            plain: self.is_plain(),
            access: Box::new(move |entity| accessor(entity)),
            range: (addition.min, addition.max),
            addition,
            initial: None,
            integer: PhantomData,
        }
    }
}

impl<T, N: Integer> Increment<T, N> {
    /// Refuses with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the result would be lower.
    pub fn at_least(mut self, min: N) -> Self {
        self.addition.min = min.get().max(self.range.0);
        self
    }

    /// Refuses with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the result would be higher.
    pub fn at_most(mut self, max: N) -> Self {
        self.addition.max = max.get().min(self.range.1);
        self
    }

    /// Starts from `initial` if the entity does not exist. It is created, with the increment applied
    /// and with its time to live, only if the increment is within bounds.
    pub fn or_create(self, initial: T) -> Self {
        Self { initial: Some(initial), ..self }
    }

    pub(crate) fn widen(self) -> Increment<T> {
        let Self { field, plain, access, range, addition, initial, .. } = self;
        Increment { field, plain, access, range, addition, initial, integer: PhantomData }
    }
}

impl<T, N> fmt::Debug for Increment<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Increment").field("field", &self.field).finish_non_exhaustive()
    }
}
