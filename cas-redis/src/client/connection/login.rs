//! What comes first on a connection, and logging in again before the credentials expire.

use std::sync::Arc;
use std::time::Duration;

use cas_core::{Error, ErrorKind, Result};
use futures_util::future::join;
use redis::Pipeline;
use tokio::time::{sleep, sleep_until};

use super::channel::Channel;
use super::outcome::Readiness;
use crate::client::credentials::{Credentials, Issued, Keyring};
use crate::client::errors::{Reason, Rejection, cannot_connect};
use crate::client::resp::Commands;

/// The first pause after a renewal has failed. It doubles up to the second.
const RENEWAL_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

pub(super) struct Login {
    pub channel: Arc<Channel>,
    /// The server's address, for errors.
    pub place: String,
    pub patience: Duration,
}

impl Login {
    /// Logs in, selects the database, and makes sure that the server is keeping the connection.
    pub async fn run(&self, credentials: Option<&Credentials>, db: i64, ping: &str) -> Result<()> {
        if let Some(credentials) = credentials {
            self.authenticate(credentials).await?;
        }
        let select = || Commands::from(&*Pipeline::new().cmd("SELECT").arg(db));
        if db != 0
            && let Some(refusal) = self.refusal_of(select()).await?
        {
            let is_busy = refusal.reason == Reason::Busy;
            let kind = if is_busy { ErrorKind::Unavailable } else { ErrorKind::Configuration };
            return Err(self.refused(kind, "select the database on", &refusal));
        }
        // A commit on a connection that never worked would be left in doubt for no reason. It takes
        // two commands to tell, because a server that turns a client away says so before it closes.
        let ping = || self.refusal_of(Commands::bare(ping));
        match join(ping(), ping()).await {
            (Ok(Some(refusal)), _) if refusal.reason == Reason::Credentials => {
                let message = format!("{} needs a user name or password", self.place);
                Err(Error::new(ErrorKind::Configuration, message))
            }
            (Ok(Some(parting)), Err(_)) => {
                Err(self.refused(ErrorKind::Unavailable, "connect to", &parting))
            }
            (_, second) => second.map(drop),
        }
    }

    /// Logs in again halfway through the life of each credentials, while the connection lasts.
    pub async fn renew(self, keyring: Arc<Keyring>, mut issued: Arc<Issued>) {
        let mut pause = RENEWAL_PAUSES.0;
        loop {
            sleep_until(issued.renew_at()).await;
            if self.channel.readiness() == Readiness::Closed {
                return;
            }
            let mut offered = Arc::clone(&issued);
            while let Err(error) = self.offer_next(&keyring, &mut offered).await {
                tracing::warn!(error = error.message(), "could not renew the credentials");
                sleep(pause).await;
                pause = RENEWAL_PAUSES.1.min(2 * pause);
                if self.channel.readiness() == Readiness::Closed {
                    return;
                }
            }
            (issued, pause) = (offered, RENEWAL_PAUSES.0);
        }
    }

    async fn offer_next(&self, keyring: &Keyring, offered: &mut Arc<Issued>) -> Result<()> {
        if let Some(next) = keyring.after(Some(offered)).await? {
            *offered = next;
        }
        self.authenticate(&offered.credentials).await
    }

    async fn authenticate(
        &self,
        Credentials { username, password, .. }: &Credentials,
    ) -> Result<()> {
        let auth = |name| Commands::from(&*Pipeline::new().cmd("AUTH").arg(name).arg(password));
        let mut refusal = self.refusal_of(auth(username.as_deref())).await?;
        // Some proxies know no user names.
        if refusal.as_ref().is_some_and(|refusal| refusal.says("wrong number of arguments")) {
            refusal = self.refusal_of(auth(None)).await?;
        }
        // The refusal is not quoted, since it could echo the password.
        let (kind, problem) = match refusal.map(|refusal| refusal.reason) {
            None => return Ok(()),
            Some(Reason::Busy) => (ErrorKind::Unavailable, "is too busy to take a connection"),
            Some(_) => (ErrorKind::Configuration, "refused the user name or password"),
        };
        Err(Error::new(kind, format!("{} {problem}", self.place)))
    }

    async fn refusal_of(&self, commands: Commands) -> Result<Option<Rejection>> {
        match self.channel.send(commands, self.patience).await {
            Ok(replies) => Ok(Rejection::of(replies.first())),
            Err(loss) => Err(cannot_connect(&self.place, loss.cause)),
        }
    }

    fn refused(&self, kind: ErrorKind, purpose: &str, refusal: &Rejection) -> Error {
        Error::new(kind, format!("cannot {purpose} {}: {}", self.place, refusal.describe().1))
    }
}
