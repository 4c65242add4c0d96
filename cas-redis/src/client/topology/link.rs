//! The use of a connection, and what its failure means.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cas_core::{Error, ErrorKind};
use tokio::sync::OwnedSemaphorePermit;

use super::pool::Pool;
use crate::client::connection::{Connection, Loss, Patience};
use crate::client::errors::{Reason, Rejection, Undelivered};
use crate::client::resp::{Commands, Replies};

pub(crate) struct Link<'a> {
    pub(super) address: &'a str,
    pub(super) patience: &'a Patience,
    pub(super) pool: Arc<Pool>,
    pub(super) connection: Connection,
    pub(super) generation: u64,
    /// Present if nobody else uses the connection.
    pub(super) permit: Option<OwnedSemaphorePermit>,
    /// False while replies are outstanding, and after a failure.
    pub(super) reusable: bool,
}

impl Link<'_> {
    /// Tells this connection from any other.
    pub fn id(&self) -> u64 {
        self.connection.id
    }

    /// One reply for each command, error replies among them. Nothing is ever sent twice from here.
    ///
    /// `blocks_for` is how long the commands may block by design.
    pub async fn send(
        &mut self,
        commands: Commands,
        blocks_for: Duration,
    ) -> Result<Replies, Undelivered> {
        self.reusable = false;
        let count = commands.wanted.replies;
        let loss = match self.connection.send(commands, self.patience.current() + blocks_for).await
        {
            Ok(replies) if !is_logged_out(&replies) => {
                self.reusable = replies.iter().len() == count;
                self.patience.reset();
                return Ok(replies);
            }
            Ok(_) => Loss { cause: io::Error::other("the login has expired"), maybe_sent: false },
            Err(loss) => loss,
        };
        Err(self.fail(loss))
    }

    fn fail(&self, Loss { cause, maybe_sent }: Loss) -> Undelivered {
        let mut open = self.pool.open.lock();
        // Several pipelines fail with one connection. Only the first may act on it.
        if open.generation == self.generation {
            open.clear();
            if cause.kind() == io::ErrorKind::TimedOut {
                self.patience.ran_out();
            }
        }
        drop(open);
        let message = format!("lost the connection to {}: {cause}", self.address);
        tracing::debug!("{message}");
        // Asking again would not make a reply any smaller.
        let lasts = maybe_sent && cause.kind() == io::ErrorKind::FileTooLarge;
        let kind = if lasts { ErrorKind::Rejected } else { ErrorKind::Unavailable };
        Undelivered { error: Error::new(kind, message).caused_by(cause), maybe_sent }
    }
}

/// Whether the server ran none of the commands, because it no longer knows the client.
fn is_logged_out(replies: &Replies) -> bool {
    let asks_for_login = |rejection: Rejection| rejection.reason == Reason::Credentials;
    replies.first_is_error()
        && replies.iter().all(|it| Rejection::of(it).is_some_and(asks_for_login))
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        if self.permit.is_some() && self.reusable {
            let mut open = self.pool.open.lock();
            if open.generation == self.generation {
                open.private.push(self.connection.clone());
            }
        }
    }
}
