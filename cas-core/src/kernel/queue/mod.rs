//! Which call goes next on a key. None of this bears on safety, which rests on the commit's check.
//!
//! A closure that runs on a state which a neighbour is about to replace is wasted. So within a store,
//! calls queue for a key's [lock](locks), and each hands it over as soon as it has proposed. Among stores,
//! the call that has the lock may take the key's *turn*, and [`turns`] keeps that for its neighbours.

mod grant;
mod keys;
mod locks;
#[cfg(test)]
mod schedule_test;
mod sweeper;
mod turns;

pub(crate) use grant::Grant;
pub(super) use grant::Release;
pub(crate) use keys::{Keys, Obstacle, Run};
pub(crate) use locks::{Lock, Manner, Waiter};
