//! Aiming a test's fault at one write.

use std::fmt;

use crate::backend::memory::{Fault, Faults, StagedFault, Target};
use crate::entity::codec::KeyKind;
use crate::entity::{Family, KeyParts, Versioned};
use crate::model::Namespace;

/// A [`Fault`] that waits for a certain write.
///
/// ```
/// # use cas_core::{ErrorKind, Fault, MemoryStore, Versioned};
/// # #[derive(Versioned, Clone, Debug)]
/// # struct Account { id: u64 }
/// # #[derive(Versioned, Clone, Debug)]
/// # struct Order { id: u64 }
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let store = MemoryStore::new();
/// store.inject(Fault::Error(ErrorKind::Rejected).at::<Order>().nth(2));
///
/// store.repository().create(Order { id: 1 }).await?;
/// store.repository().create(Account { id: 1 }).await?;
/// let second_order = store.repository().create(Order { id: 2 }).await;
/// assert_eq!(second_order.unwrap_err().kind(), ErrorKind::Rejected);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct AimedFault {
    fault: Fault,
    family: Option<&'static Family>,
    number: Option<u64>,
}

impl Fault {
    /// Has this strike only a write of a `T`, in any scope. That may be a transaction.
    pub fn at<T: Versioned>(self) -> AimedFault {
        AimedFault::from(self).at::<T>()
    }

    /// Has this strike the write with that `number`. The first after the injection has the number 1.
    ///
    /// # Panics
    ///
    /// If `number` is 0.
    pub fn nth(self, number: u64) -> AimedFault {
        AimedFault::from(self).nth(number)
    }
}

impl AimedFault {
    /// As [`Fault::at`].
    pub fn at<T: Versioned>(self) -> Self {
        Self { family: Some(Family::of::<T>()), ..self }
    }

    /// As [`Fault::nth`]. If the fault is aimed at a type, only writes of that type are counted.
    pub fn nth(self, number: u64) -> Self {
        assert!(number > 0, "writes are counted from 1");
        Self { number: Some(number), ..self }
    }

    pub(super) fn stage(self, faults: &mut Faults, namespace: &Namespace) {
        if let Self { fault: Fault::Outage(length), family: None, number: None } = self {
            return faults.begin_outage(length);
        }
        let namespace = namespace.clone();
        let target = self.family.map(|family| -> Target {
            Box::new(move |key| {
                let prefix = KeyParts::of(key, namespace.root_of(key)).prefix;
                (family.key_kind)(prefix, key) != KeyKind::None
            })
        });
        let writes_to_pass = self.number.map_or(0, |number| number - 1);
        faults.staged.push_back(StagedFault { fault: self.fault, writes_to_pass, target });
    }
}

impl From<Fault> for AimedFault {
    fn from(fault: Fault) -> Self {
        Self { fault, family: None, number: None }
    }
}

impl fmt::Debug for AimedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AimedFault")
            .field("fault", &self.fault)
            .field("at", &self.family.map(|family| family.name))
            .field("nth", &self.number)
            .finish()
    }
}
