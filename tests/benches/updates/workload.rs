//! The workloads, one to a line.

use std::fmt;
use std::time::Duration;

use Keys::{Uniform, Zipf};
use Operation::{CreateAndDelete, Get, Increment, Put, Swap, Transfer};

const HOT: Workload = Workload {
    name: "hot-1",
    operation: Operation::Update,
    keys: Uniform(1),
    tasks: 256,
    stores: 1,
    fields: 5,
    padding: 0,
    indexed: false,
    multi_thread: false,
    route: Route::Direct,
    partitions: None,
    also: &[],
};
const SKEWED: Workload = Workload { name: "skewed-1", keys: Zipf(10_000), ..HOT };
const SPREAD: Workload = Workload { name: "spread", keys: Uniform(100_000), ..HOT };
const COLD: Workload = Workload { name: "cold", keys: Uniform(2_000_000), ..HOT };
pub(crate) const SINGLE: Workload =
    Workload { name: "single", keys: Uniform(1_000), tasks: 1, ..HOT };

const ONCE: Workload = Workload { also: &["once"], ..HOT };

/// Many processes with a few calls each, across a network. It is how most services run.
const FLEET: Workload = Workload {
    name: "fleet-16",
    stores: 16,
    tasks: 4 * 16,
    route: Route::Delayed(Duration::from_micros(500)),
    ..HOT
};

const STRING: &[&str] = &["string"];
const JSON: Workload = Workload { name: "json-100", also: &["json"], ..SPREAD };

const ONE_MS: Route = Route::Delayed(Duration::from_millis(1));

/// What a plain `cargo bench` runs.
pub(crate) const MAIN: &[Workload] = &[
    Workload { also: STRING, ..HOT },
    Workload { name: "hot-8", stores: 8, also: STRING, ..HOT },
    Workload { also: STRING, ..SKEWED },
    Workload { name: "skewed-8", stores: 8, also: STRING, ..SKEWED },
    Workload { name: "few", tasks: 16, also: STRING, ..SKEWED },
    Workload { also: STRING, ..SINGLE },
    Workload { also: STRING, ..SPREAD },
    Workload { also: STRING, ..COLD },
];

/// Run only when asked for.
pub(crate) const VARIATIONS: &[Workload] = &[
    Workload { name: "unmerged", tasks: 16, stores: 16, ..HOT },
    Workload { name: "fleet-zipf", keys: SKEWED.keys, ..FLEET },
    FLEET,
    Workload { name: "fleet-64", stores: 64, tasks: 4 * 64, ..FLEET },
    Workload { name: "fleet-300", stores: 300, tasks: 4 * 300, ..FLEET },
    Workload { name: "forms", also: &["dyn", "forms"], ..SKEWED },
    Workload { name: "hooks", also: &["hooks"], ..HOT },
    Workload { name: "trusting-zipf", also: &["trusting"], ..SKEWED },
    Workload { name: "trusting-uniform", also: &["trusting"], ..SPREAD },
    Workload { name: "trusting-unremembered", also: &["trusting"], ..COLD },
    Workload { name: "threads-one-key", multi_thread: true, ..HOT },
    Workload { name: "threads-zipf", multi_thread: true, ..SKEWED },
    Workload { name: "threads-lone", multi_thread: true, ..SINGLE },
    Workload { name: "threads-stores", multi_thread: true, stores: 8, ..HOT },
    Workload { name: "threads-zipf-stores", multi_thread: true, stores: 8, ..SKEWED },
    Workload { name: "threads-16", multi_thread: true, tasks: 16, ..SKEWED },
    Workload { name: "threads-uniform", multi_thread: true, ..SPREAD },
    Workload { name: "tasks-10000", tasks: 10_000, ..SKEWED },
    Workload { name: "size-10k", padding: 10 << 10, also: &["trusting"], ..SKEWED },
    Workload {
        name: "size-1m",
        padding: 1 << 20,
        keys: Uniform(100),
        tasks: 16,
        also: &["trusting"],
        ..HOT
    },
    JSON,
    Workload { name: "json-10k", padding: 10 << 10, keys: Uniform(2_000), ..JSON },
    Workload { name: "json-1m", padding: 1 << 20, keys: Uniform(100), tasks: 16, ..JSON },
    Workload { name: "fields-200", fields: 200, also: &["trusting"], ..SKEWED },
    Workload { name: "indexed", indexed: true, ..SKEWED },
    Workload { name: "indexed-threads", indexed: true, multi_thread: true, ..SKEWED },
    Workload { name: "indexed-lone", indexed: true, ..SINGLE },
    Workload { name: "cluster", route: Route::Cluster, ..SKEWED },
    Workload { name: "partitions", route: Route::Cluster, partitions: Some(12), ..SKEWED },
    Workload { name: "tls", also: &["tls"], ..SPREAD },
    Workload { name: "rtt-1ms", route: ONE_MS, ..SKEWED },
    Workload { name: "rtt-1ms-one-key", route: ONE_MS, tasks: 32, ..HOT },
    Workload { name: "transfer-few", operation: Transfer, keys: Uniform(10), ..HOT },
    Workload { name: "transfer-many", operation: Transfer, keys: Uniform(10_000), ..HOT },
    Workload { name: "once-many", operation: Transfer, keys: Uniform(10_000), ..ONCE },
    Workload { name: "once-few", operation: Transfer, keys: Uniform(10), ..ONCE },
    Workload { name: "once-lone", operation: Transfer, keys: Uniform(1_000), tasks: 1, ..ONCE },
    Workload {
        name: "once-shards",
        route: Route::Cluster,
        partitions: Some(12),
        keys: SKEWED.keys,
        ..ONCE
    },
    Workload { name: "increment-one", operation: Increment, ..HOT },
    Workload { name: "increment-many", operation: Increment, also: &["dyn"], ..SPREAD },
    Workload { name: "get", operation: Get, also: &["dyn"], ..SPREAD },
    Workload { name: "put", operation: Put, also: &["dyn"], ..SPREAD },
    Workload { name: "swap", operation: Swap, also: &["dyn"], ..SPREAD },
    Workload { name: "create-delete", operation: CreateAndDelete, also: &["dyn"], ..SPREAD },
];

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) operation: Operation,
    pub(crate) keys: Keys,
    /// Each task makes one call after another. They are dealt evenly to the stores.
    pub(crate) tasks: usize,
    /// Each store has its own connections and shares nothing, like a process.
    pub(crate) stores: usize,
    /// Fields per entity. Those beyond the usual five hold integers.
    pub(crate) fields: usize,
    /// Bytes added to a field that no call changes.
    pub(crate) padding: usize,
    /// Whether the balance is in an index.
    pub(crate) indexed: bool,
    /// Off by default, because redis-rs packs more requests into each write on a current-thread
    /// runtime, which shows the peers at their best.
    pub(crate) multi_thread: bool,
    pub(crate) route: Route,
    pub(crate) partitions: Option<u32>,
    /// Which other configurations of the library take part.
    pub(crate) also: &'static [&'static str],
}

/// Which method of [`Contender`](crate::contender::Contender) is timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    Update,
    Increment,
    Transfer,
    Swap,
    Get,
    Put,
    CreateAndDelete,
}

impl Operation {
    /// Whether each call adds 1 to a balance.
    pub(crate) fn adds(self) -> bool {
        !matches!(self, Get | Put | CreateAndDelete)
    }
}

/// How many entities there are, and how calls choose among them.
#[derive(Clone, Copy)]
pub(crate) enum Keys {
    Uniform(u32),
    /// With an exponent of [`Self::SKEW`].
    Zipf(u32),
}

impl Keys {
    pub(crate) const SKEW: f64 = 0.99;

    pub(crate) fn count(self) -> u32 {
        let (Uniform(count) | Zipf(count)) = self;
        count
    }
}

/// What lies between a store and the data.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Direct,
    /// A proxy that adds this much to every round trip.
    Delayed(Duration),
    Cluster,
}

impl Workload {
    /// Time for every contender to meet most keys, where a store could remember them all.
    pub(crate) fn warm_up(&self) -> Duration {
        Duration::from_secs(
            if matches!(self.name, "spread" | "json-100" | "threads-uniform" | "trusting-uniform") {
                2
            } else {
                0
            },
        )
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on ", self.operation)?;
        match self.keys {
            Uniform(1) => write!(f, "one key")?,
            Uniform(count) => write!(f, "{count} keys (uniform)")?,
            Zipf(count) => write!(f, "{count} keys (Zipf {})", Keys::SKEW)?,
        }
        write!(f, ". Tasks: {}. Stores: {}. Fields: {}.", self.tasks, self.stores, self.fields)?;
        if self.padding > 0 {
            write!(f, " Entity size: {} KiB.", self.padding >> 10)?;
        }
        if let Some(count) = self.partitions {
            write!(f, " Partitions: {count}.")?;
        }
        if self.multi_thread {
            write!(f, " Multi-thread runtime.")?;
        }
        match self.route {
            Route::Direct => Ok(()),
            Route::Delayed(latency) => write!(f, " Added round-trip time: {latency:?}."),
            Route::Cluster => write!(f, " Cluster of three primaries."),
        }
    }
}
