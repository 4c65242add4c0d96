//! The entity that every contender updates.

use serde::{Deserialize, Serialize};

use crate::workload::Workload;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) id: u64,
    pub(crate) owner: String,
    pub(crate) balance: i64,
    pub(crate) email: Option<String>,
    pub(crate) tags: Vec<String>,
}

impl Account {
    pub(crate) const FIELDS: usize = 5;

    /// An account with a balance of zero, of the size that `workload` asks for.
    pub(crate) fn new(id: u64, workload: &Workload) -> Self {
        Self {
            id,
            owner: "Ada Lovelace".to_owned() + &".".repeat(workload.padding),
            balance: 0,
            email: Some("ada@example.com".to_owned()),
            tags: vec!["early".to_owned(), "trusted".to_owned()],
        }
    }
}
