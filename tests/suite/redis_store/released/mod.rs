//! Upgrades: what earlier releases stored opens whole, and 0.2.0 runs beside today's code.
//!
//! The programs of those releases are in `tests/released`.

mod entities;
mod first;
mod indexes;
#[path = "../../../released/shared/layouts.rs"]
mod layouts;
#[path = "../../../released/shared/load.rs"]
mod load;
mod messages;
mod program;
mod requests;
mod rolling;
#[path = "../../../released/shared/shop.rs"]
mod shop;
