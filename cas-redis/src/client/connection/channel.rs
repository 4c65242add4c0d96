//! The two kinds of connection, behind one interface.

use std::time::Duration;

use super::driver::Driven;
use super::foreign::Foreign;
use super::outcome::{Loss, Readiness};
use crate::client::resp::{Commands, Replies};

pub(super) enum Channel {
    /// Ours, because with the parser of redis-rs an update takes half as much time again.
    Own(Driven),
    Foreign(Foreign),
}

impl Channel {
    pub fn readiness(&self) -> Readiness {
        match self {
            Self::Own(own) => own.readiness(),
            Self::Foreign(foreign) => foreign.readiness(),
        }
    }

    pub async fn send(&self, commands: Commands, patience: Duration) -> Result<Replies, Loss> {
        match self {
            Self::Own(own) => own.send(commands, patience).await,
            Self::Foreign(foreign) => Box::pin(foreign.send(commands, patience)).await,
        }
    }
}
