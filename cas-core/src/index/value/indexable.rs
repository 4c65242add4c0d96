//! The types that an index can hold, in storekey's order-preserving encoding.

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::entity::{Absence, Values, encoding_of};

/// A type whose values an index can find and sort, in the order that they have in Rust.
///
/// Integers, floats, `bool`, `char`, strings, `Vec<u8>`, `Duration`, `SystemTime`, IP addresses and
/// `Uuid` have it. So do the dates, times and decimals of `chrono`, `jiff`, `time` and `rust_decimal`,
/// behind features of those names. So do [`Caseless`](crate::Caseless), and an `Option`, a [`Reverse`] or a
/// tuple of any of these.
///
/// Derive it for your own structs and unit enums. They sort as `#[derive(Ord)]` would have them, and
/// a hand-written `Ord` or `Eq` is not asked. To compare by other rules, such as without regard to case,
/// give the index a closure that computes the key.
///
/// ```
/// use cas_core::Indexable;
///
/// #[derive(Indexable)]
/// struct Cents(i64);
///
/// #[derive(Indexable)]
/// enum Status { Open = 1, Paid = 2, Shipped = 3 }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no order that an index knows",
    label = "cannot be indexed",
    note = "add `#[derive(Indexable)]` to a struct or unit enum of your own",
    note = "types of chrono, jiff, time and rust_decimal need cas-core's feature of that name"
)]
pub trait Indexable {
    /// What queries compare it with: itself, or what is inside an `Option`.
    type Value: Indexable;

    /// Tells apart types whose bytes mean different things. It is stored, as part of an index's id.
    #[doc(hidden)]
    const ENCODING: u64;

    /// Tells apart types that differ in where they have an `Option`, which matters where `None` is a value.
    #[doc(hidden)]
    const OPTIONS: u64 = 0;

    /// What an index does with a `None` in an operand.
    #[doc(hidden)]
    const ABSENCE: Absence = Absence::LeavesOut;

    #[doc(hidden)]
    fn __encode(&self, values: &mut Values);
}

/// Makes each type sort as what is worked out from it. Types with one name share an encoding.
macro_rules! sort_as {
    ($($name:literal: $type:ty = |$it:ident| $plain:expr;)*) => {$(
        impl Indexable for $type {
            type Value = Self;

            const ENCODING: u64 = encoding_of($name, &[]);

            #[inline]
            fn __encode(&self, values: &mut Values) {
                let $it = self;
                values.push(&$plain);
            }
        }
    )*};
}
#[allow(unused_imports, reason = "only optional features use it elsewhere")]
pub(super) use sort_as;

sort_as! {
    "u64": u8 = |it| u64::from(*it);
    "u64": u16 = |it| u64::from(*it);
    "u64": u32 = |it| u64::from(*it);
    "u64": u64 = |it| it;
    "u64": usize = |it| *it as u64;
    "u128": u128 = |it| it;
    "i64": i8 = |it| i64::from(*it);
    "i64": i16 = |it| i64::from(*it);
    "i64": i32 = |it| i64::from(*it);
    "i64": i64 = |it| it;
    "i64": isize = |it| *it as i64;
    "i128": i128 = |it| it;
    "bool": bool = |it| it;
    "char": char = |it| it;
    "text": String = |it| it;
    "bytes": Vec<u8> = |it| it;
    "uuid": uuid::Uuid = |it| it.as_u128();
    "ipv4": Ipv4Addr = |it| it.to_bits();
    "ipv6": Ipv6Addr = |it| it.to_bits();
    "ip": IpAddr = |it| match it {
        IpAddr::V4(address) => (false, address.to_bits().into()),
        IpAddr::V6(address) => (true, address.to_bits()),
    };
    "nanoseconds": Duration = |it| it.as_nanos() as i128;
    "instant": SystemTime = |it| match it.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
}

macro_rules! floats {
    ($($type:ident)*) => {$(
        impl Indexable for $type {
            type Value = Self;

            const ENCODING: u64 = encoding_of(stringify!($type), &[]);

            fn __encode(&self, values: &mut Values) {
                values.has_gap |= self.is_nan();
                // The sum makes -0.0 into 0.0, which it equals.
                values.push(&(self + 0.0));
            }
        }
    )*};
}

floats!(f32 f64);

impl Indexable for str {
    type Value = String;

    const ENCODING: u64 = String::ENCODING;

    fn __encode(&self, values: &mut Values) {
        values.push(self);
    }
}

impl<V: Indexable> Indexable for Option<V> {
    type Value = V::Value;

    const ENCODING: u64 = V::ENCODING;
    const OPTIONS: u64 = encoding_of("option", &[V::OPTIONS]);

    fn __encode(&self, values: &mut Values) {
        values.push_presence(self.is_some());
        self.iter().for_each(|value| value.__encode(values));
    }
}

/// Stands for a part of an index's key in which `None` is a value like any other, and sorts first.
///
/// Queries compare it with a `V`. It is what `nullable(field)` declares, and every part of a computed key.
#[derive(Debug)]
pub struct Nullable<V>(PhantomData<V>);

impl<V: Indexable> Indexable for Nullable<V> {
    type Value = V;

    const ENCODING: u64 = encoding_of("nullable", &[V::ENCODING, V::OPTIONS]);
    const ABSENCE: Absence = Absence::SortsFirst;

    fn __encode(&self, _: &mut Values) {}
}

impl<V: Indexable> Indexable for Reverse<V> {
    type Value = Self;

    const ENCODING: u64 = encoding_of("reverse", &[V::ENCODING]);
    const OPTIONS: u64 = V::OPTIONS;

    fn __encode(&self, values: &mut Values) {
        values.push_reversed(|values| self.0.__encode(values));
    }
}

macro_rules! tuples {
    ($(($($part:ident $place:tt),*))*) => {$(
        impl<$($part: Indexable),*> Indexable for ($($part,)*) {
            type Value = Self;

            const ENCODING: u64 = encoding_of("tuple", &[$($part::ENCODING),*]);
            const OPTIONS: u64 = encoding_of("parts", &[$($part::OPTIONS),*]);

            fn __encode(&self, values: &mut Values) {
                $(self.$place.__encode(values);)*
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

macro_rules! pointers {
    ($($pointer:ident)*) => {$(
        impl<V: Indexable + ?Sized> Indexable for $pointer<V> {
            type Value = V::Value;

            const ENCODING: u64 = V::ENCODING;
            const OPTIONS: u64 = V::OPTIONS;

            fn __encode(&self, values: &mut Values) {
                (**self).__encode(values);
            }
        }
    )*};
}

pointers!(Box Arc);
