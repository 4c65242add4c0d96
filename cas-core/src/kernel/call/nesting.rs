//! Calls that are made inside the closure of another call.

use std::sync::Arc;

use super::info::{CURRENT, Enclosure};
use super::{Call, Caller, Holding};
use crate::model::{Error, ErrorKind, Key, Result};

impl Call<'_> {
    /// Runs a closure, so that calls inside it know of its attempt.
    pub async fn enclose<T>(&self, holding: Holding, closure: impl Future<Output = T>) -> T {
        let (kernel, outer) = (Arc::clone(&self.client.kernel), self.info.enclosure.clone());
        CURRENT
            .scope(Arc::new(Enclosure { kernel, holding, outer }), self.keeping_turn(closure))
            .await
    }
}

impl<'a> Caller<'a> {
    /// Refuses to write the key of an attempt from inside it. That attempt could never commit, and
    /// each of its runs would apply this write again.
    #[inline]
    pub fn refuse_if_enclosed(self) -> Result<()> {
        let culprit = self.enclosing().find_map(|holding| match holding {
            Holding::Record { key, .. } => (key == self.key).then_some("an `update_async` of it"),
            Holding::Lease(key) => (key == self.key).then_some("an `update_locked` of it"),
            Holding::Transaction(read_set) => {
                read_set.touches(self.key).then_some("a transaction that uses it")
            }
        });
        culprit.map_or(Ok(()), |culprit| {
            let message = format!(
                "cannot be written from inside the closure of {culprit}: make the change through \
                 that closure's result or its `Transaction`, or after the call"
            );
            Err(Error::at(self.key, ErrorKind::InvalidInput, message))
        })
    }

    pub fn is_inside_a_lease(self) -> bool {
        self.enclosing_leases().next().is_some()
    }

    pub fn enclosing_leases(self) -> impl Iterator<Item = &'a Key> {
        self.enclosing().filter_map(|holding| match holding {
            Holding::Lease(key) => Some(key),
            Holding::Record { .. } | Holding::Transaction(_) => None,
        })
    }

    /// What the attempts of this store hold that the call is inside of.
    #[inline]
    fn enclosing(self) -> impl Iterator<Item = &'a Holding> {
        let all = self.info.enclosure.iter().flat_map(|enclosure| enclosure.outwards());
        all.filter(|it| Arc::ptr_eq(&it.kernel, &self.client.kernel)).map(|it| &it.holding)
    }
}
