//! What it takes to enter the benchmark.

use anyhow::{Result, anyhow};

use crate::account::Account;
use crate::measure::{self, Figures, Trial};

/// One store of one way to update accounts.
pub(crate) trait Contender: Send + Sync + 'static {
    /// Stores a new account.
    fn create(&self, account: Account) -> impl Future<Output = Result<()>> + Send;

    /// Ends the filling of the server with so many accounts.
    fn settle(&self, _accounts: u32) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Reads an account from the server, and gives its balance.
    fn balance(&self, id: u64) -> impl Future<Output = Result<i64>> + Send;

    /// Adds 1 to a balance, in a way that would serve for any change to the account.
    fn update(&self, _id: u64) -> impl Future<Output = Result<()>> + Send {
        unable()
    }

    /// Adds 1 to a balance by reading it, and then writing it if its version is unchanged.
    fn swap(&self, id: u64) -> impl Future<Output = Result<()>> + Send {
        self.update(id)
    }

    /// Stores an account whatever was there.
    fn put(&self, _account: Account) -> impl Future<Output = Result<()>> + Send {
        unable()
    }

    /// Deletes an account, and says whether it existed.
    fn delete(&self, _id: u64) -> impl Future<Output = Result<bool>> + Send {
        unable()
    }

    /// Adds 1 to a balance, by the quickest means.
    fn increment(&self, id: u64) -> impl Future<Output = Result<()>> + Send {
        self.update(id)
    }

    /// Moves 1 between two different accounts, atomically.
    fn transfer(&self, _from: u64, _to: u64) -> impl Future<Output = Result<()>> + Send {
        unable()
    }
}

async fn unable<T>() -> Result<T> {
    Err(anyhow!("this contender does not have the operation"))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// What one would write by hand. The fastest peer is the one to beat.
    Peer,
    /// Measured and compared, but never taken as the best peer.
    Unranked,
}

type ForTrial<T> = Box<dyn Fn(&Trial) -> T>;

/// A named contender. Its type is erased around the whole trial, so calls are not boxed.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    takes_part: ForTrial<bool>,
    run: ForTrial<Result<Figures>>,
}

impl Entry {
    /// `connect` is called once for each store.
    pub(crate) fn new<C: Contender>(
        name: &'static str,
        role: Role,
        connect: impl AsyncFn(&Trial) -> Result<C> + 'static,
    ) -> Self {
        let run = Box::new(move |trial: &Trial| measure::run(trial, &connect));
        Self { name, role, takes_part: Box::new(|_| true), run }
    }

    /// Leaves the contender out of trials that it cannot run.
    pub(crate) fn only_if(self, able: impl Fn(&Trial) -> bool + 'static) -> Self {
        Self { takes_part: Box::new(able), ..self }
    }

    pub(crate) fn takes_part(&self, trial: &Trial) -> bool {
        (self.takes_part)(trial)
    }

    pub(crate) fn run(&self, trial: &Trial) -> Result<Figures> {
        (self.run)(trial)
    }
}
