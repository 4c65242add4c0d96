//! Counts the failures of transactions, whose error type is the caller's and tells nothing.

use std::sync::Arc;

use super::{ReadSet, StoreHandle};
use crate::model::{Error, ErrorKind};

/// The caller's error, and its kind unless it is the closure's own refusal.
pub(crate) struct CallFailure<E> {
    error: E,
    kind: Option<ErrorKind>,
}

impl<E: From<Error>> From<Error> for CallFailure<E> {
    fn from(error: Error) -> Self {
        Self { kind: Some(error.kind()), error: error.into() }
    }
}

impl<E> CallFailure<E> {
    /// Awaits `run`, which is the closure's run on `read_set`.
    pub async fn of_run<R>(
        run: impl Future<Output = Result<R, E>>,
        read_set: Arc<ReadSet>,
    ) -> Result<R, Self> {
        run.await.map_err(|error| Self { error, kind: read_set.failure() })
    }

    /// Counts the failure, and gives the caller's error.
    pub fn counted(self, store: &StoreHandle) -> E {
        if let Some(kind) = self.kind {
            store.context.count_error(store.catalog.transactions(), kind);
        }
        self.error
    }
}
