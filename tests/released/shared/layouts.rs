//! One entity in each layout. Releases 0.1.0 and 0.2.0 and today's tests all compile this file.

use std::collections::BTreeMap;
use std::time::Duration;

use cas_core::Versioned;
use serde::{Deserialize, Serialize};

/// The id of the entity that does not expire. A key has to escape it.
pub const LASTING: &str = "ada:{1}%";
/// The id of the entity that expires after [`LIFETIME`].
pub const EXPIRING: &str = "guest";
pub const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub enum Plan {
    Free,
    Paid { cents: u32 },
}

macro_rules! customer {
    ($name:ident: $($options:tt)*) => {
        #[derive(Versioned, Clone, Debug, PartialEq)]
        #[versioned($($options)*)]
        pub struct $name {
            pub id: String,
            pub visits: i64,
            pub city: String,
            pub score: f64,
            pub note: Option<String>,
            pub age: Option<u8>,
            pub plans: BTreeMap<String, Plan>,
        }

        impl From<(&str, i64)> for $name {
            fn from((id, visits): (&str, i64)) -> Self {
                let plans = [("old".into(), Plan::Free), ("new".into(), Plan::Paid { cents: 5 })];
                Self {
                    id: id.into(),
                    visits,
                    city: "São Paulo".into(),
                    score: -0.1,
                    note: Some(String::new()),
                    age: None,
                    plans: plans.into(),
                }
            }
        }
    };
}

customer!(Plain: prefix = "plain");
customer!(Json: prefix = "json", json);
customer!(Bincode: prefix = "bincode", bincode);
