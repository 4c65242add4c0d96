//! The trait that the derive implements.

use std::borrow::Borrow;
use std::fmt::Debug;

use super::codec::{FieldVisitor, KeyWriter, Reader};
use super::{KeyList, Schema};
use crate::model::Result;

/// A struct that a repository can store. Implement it with `#[derive(Versioned)]`.
///
/// ```
/// use std::borrow::Borrow;
/// use cas_core::Versioned;
///
/// #[derive(Versioned, Clone)]
/// struct Cart {
///     #[versioned(id, hash_tag)]
///     shop: String,
///     #[versioned(id)]
///     customer: u64,
///     items: Vec<String>,
/// }
///
/// let cart = Cart { shop: "acme".into(), customer: 7, items: vec![] };
/// assert_eq!(cart.id().borrow(), &("acme", 7));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an entity",
    note = "add `#[derive(Versioned, Clone)]` to the struct"
)]
pub trait Versioned: Clone + Send + Sync + 'static {
    /// The id as calls borrow it: `u64` for a `u64` field, `str` for a `String`, and for several
    /// id fields a tuple such as `(&str, u64)`.
    type Id<'a>: ?Sized + Debug + Sync;

    /// The type of [`FIELDS`](Self::FIELDS).
    type Fields;

    /// A [`Field`](crate::Field) for each stored field but the id, as in `Account::FIELDS.balance`.
    const FIELDS: Self::Fields;

    /// The type of [`INDEXES`](Self::INDEXES).
    type Indexes;

    /// An [`Index`](crate::Index) for each `index` and `unique`, as in `Order::INDEXES.by_customer`.
    const INDEXES: Self::Indexes;

    /// The id of this entity.
    fn id(&self) -> impl Borrow<Self::Id<'_>> + Send + Sync;

    #[doc(hidden)]
    const SCHEMA: Schema;

    /// An id that borrows nothing.
    #[doc(hidden)]
    type __KeptId: Send + Sync + 'static;

    #[doc(hidden)]
    fn __keep_id(id: &Self::Id<'_>) -> Self::__KeptId;

    #[doc(hidden)]
    fn __lend_id(id: &Self::__KeptId) -> impl Borrow<Self::Id<'_>> + Send + Sync;

    #[doc(hidden)]
    fn __write_id(id: &Self::Id<'_>, key: &mut KeyWriter<'_>) -> Result<()>;

    #[doc(hidden)]
    fn __read(reader: &mut Reader<'_>) -> Result<Self>;

    #[doc(hidden)]
    fn __visit(&self, visitor: &mut impl FieldVisitor) -> Result<()>;

    /// Adds the keys for the index at that place in the schema.
    #[doc(hidden)]
    fn __index(&self, _index: usize, _keys: &mut KeyList) {}
}
