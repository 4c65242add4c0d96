//! What is particular to the Redis store. The conformance suite tests what every store does.

/// Makes two tests of each function, one for each [`Mode`](rig::Mode).
macro_rules! in_both_modes {
    ($($promise:ident),+ $(,)?) => {
        in_both_modes!(@ script Script $($promise)+);
        in_both_modes!(@ watch Watch $($promise)+);
    };
    (@ $module:ident $mode:ident $($promise:ident)+) => {
        mod $module {$(
            #[tokio::test]
            async fn $promise() {
                super::$promise(crate::redis_store::rig::Mode::$mode).await;
            }
        )+}
    };
}

mod acl;
mod adoption;
mod arguments;
mod bundles;
// Other systems do not count mapped memory against the limit on data.
#[cfg(target_os = "linux")]
mod caching;
mod capped;
mod cluster;
mod connecting;
mod consumers;
mod credentials;
mod dragonfly;
mod format;
mod full;
mod gateways;
mod health;
mod index_upkeep;
mod indexes;
mod interop;
mod lapses;
mod large;
mod leases;
mod load;
mod outages;
mod outsiders;
mod partitions;
mod receipts;
mod redelivery;
mod refusals;
mod released;
mod replication;
mod requests;
mod rig;
mod round_trips;
mod runtimes;
mod scans;
mod sentinel;
mod strings;
mod tenants;
#[cfg(feature = "tls")]
mod tls;
mod tracking;
mod transfers;
mod trimming;
mod turns;
