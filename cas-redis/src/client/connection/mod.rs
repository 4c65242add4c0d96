//! One connection, on which the pipelines of many tasks are answered in order.

mod channel;
mod dialer;
mod driver;
mod endpoint;
mod foreign;
mod login;
mod outcome;
mod patience;
mod socket;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod trust;
mod wire;

pub(super) use dialer::{Connection, Dialer};
pub(super) use driver::Pushes;
pub(super) use endpoint::Endpoint;
pub(super) use outcome::{Loss, Readiness};
pub(super) use patience::Patience;
#[cfg(feature = "tls")]
pub(super) use tls::Tls;
