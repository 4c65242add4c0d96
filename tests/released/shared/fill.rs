//! Stores the entities of `layouts.rs`. The programs of both releases compile this file.

use cas_core::{Expiry, Repository, Result, StoreHandle, Versioned};

use crate::layouts::{Bincode, EXPIRING, Json, LASTING, LIFETIME, Plain};

/// Each entity is written twice, and ends with 2 visits.
pub async fn fill(store: &StoreHandle) -> Result<()> {
    fill_layout::<Plain>(store).await?;
    fill_layout::<Json>(store).await?;
    fill_layout::<Bincode>(store).await
}

async fn fill_layout<T: Versioned + From<(&'static str, i64)>>(store: &StoreHandle) -> Result<()> {
    for (id, expiry) in [(LASTING, Expiry::Never), (EXPIRING, Expiry::After(LIFETIME))] {
        store.repository::<T>().with_expiry(expiry).create((id, 1).into()).await?;
        store.repository::<T>().put((id, 2).into()).await?;
    }
    Ok(())
}
