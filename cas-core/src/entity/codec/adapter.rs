//! How a field's value meets serde: by its own impls, or by the functions that `with` names.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize, Serializer};

/// A type that can be a field of an entity.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in an entity",
    label = "needs `Serialize` and `Deserialize`",
    note = "derive both from serde, or leave the field out with `#[versioned(skip)]`"
)]
pub trait Storable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<V: Serialize + DeserializeOwned> Storable for V {}

/// Serializes and deserializes the values of one field.
pub trait Adapter {
    /// The field's type.
    type Value;

    /// Whether other functions stand in for the type's own.
    const CUSTOM: bool;

    /// As `Serialize::serialize`.
    fn serialize<S: Serializer>(value: &Self::Value, serializer: S) -> Result<S::Ok, S::Error>;

    /// As `Deserialize::deserialize`.
    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self::Value, D::Error>;
}

/// The type's own `Serialize` and `Deserialize`.
#[derive(Debug)]
pub struct Own<V>(PhantomData<V>);

impl<V: Storable> Adapter for Own<V> {
    type Value = V;

    const CUSTOM: bool = false;

    #[inline]
    fn serialize<S: Serializer>(value: &V, serializer: S) -> Result<S::Ok, S::Error> {
        value.serialize(serializer)
    }

    #[inline]
    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<V, D::Error> {
        V::deserialize(deserializer)
    }
}

/// The functions that the entity `T` names for its field at `INDEX`.
#[derive(Debug)]
pub struct With<T, V, const INDEX: usize>(PhantomData<(T, V)>);

/// What the derive implements on an entity for each of its [`With`]s.
pub trait Adapts<V, const INDEX: usize> {
    /// As `Serialize::serialize`.
    fn __serialize<S: Serializer>(value: &V, serializer: S) -> Result<S::Ok, S::Error>;

    /// As `Deserialize::deserialize`.
    fn __deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<V, D::Error>;
}

impl<T: Adapts<V, INDEX>, V, const INDEX: usize> Adapter for With<T, V, INDEX> {
    type Value = V;

    const CUSTOM: bool = true;

    fn serialize<S: Serializer>(value: &V, serializer: S) -> Result<S::Ok, S::Error> {
        T::__serialize(value, serializer)
    }

    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<V, D::Error> {
        T::__deserialize(deserializer)
    }
}

/// A value that serializes through `A`.
#[derive(Debug)]
pub struct Through<'a, A: Adapter>(pub &'a A::Value);

impl<A: Adapter> Serialize for Through<'_, A> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        A::serialize(self.0, serializer)
    }
}
