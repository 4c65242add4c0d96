//! Every kind of write is applied once, whatever becomes of its request, its reply and its receipt.

mod bounded;
mod evicted;
mod resent;
mod strange;

use cas_core::{Change, Outbox, Result, StoreHandle, Versioned};
use cas_tests::{Fault, Trap};

use super::rig::*;

const EVENTS: Outbox<String> = Outbox::new("events");

/// A kind of write to account 1.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Write {
    Update,
    Create,
    Delete,
    Transaction,
    Publish,
    Increment,
}

impl Write {
    const ALL: [Self; 6] = [
        Self::Update,
        Self::Create,
        Self::Delete,
        Self::Transaction,
        Self::Publish,
        Self::Increment,
    ];

    async fn run(self, store: &StoreHandle) -> Result<()> {
        let accounts = store.repository::<Account>();
        match self {
            Self::Update => _ = credit(store, 1).await?,
            Self::Create => _ = accounts.create(Account::empty(1)).await?,
            Self::Delete => assert!(accounts.delete(&1).await?, "it found nothing to delete"),
            Self::Transaction => credit_all(store, &[1, 2]).await?,
            Self::Publish => {
                let mut publish = |old: Option<Account>| {
                    Change::write(old.unwrap().credited()).publish(&EVENTS, &"credited".into())
                };
                accounts.apply(&1, &mut publish).await?;
            }
            Self::Increment => _ = increment(store, 1).await?,
        }
        Ok(())
    }

    /// A write that can follow this one, and after which a repeat of this one would show.
    fn sequel(self) -> Self {
        match self {
            Self::Create => Self::Delete,
            Self::Delete => Self::Create,
            _ => Self::Update,
        }
    }
}

/// One write under test, on a server of its own.
struct Case {
    rig: Rig,
    write: Write,
}

impl Case {
    async fn start(mode: Mode, write: Write) -> Self {
        let rig = Rig::start(mode).await;
        if write == Write::Create {
            Write::Delete.run(&rig.rival).await.unwrap();
        }
        // A fault must strike the write itself, and not the loading of its script.
        let accounts = rig.store.repository::<Account>();
        accounts.increment(&2, Account::FIELDS.balance.plus(1).at_most(0)).await.unwrap_err();
        Self { rig, write }
    }

    /// Makes the write, whose commit suffers `fault`. The store cannot react until `meanwhile` ends.
    async fn suffer<T>(
        &self,
        fault: Fault,
        meanwhile: impl AsyncFnOnce(&Trap) -> T,
    ) -> (Result<()>, T) {
        let trap = self.rig.proxy.once_then_freeze(commits_account_1, fault);
        tokio::join!(self.write.run(&self.rig.store), async {
            trap.fired().await;
            let output = meanwhile(&trap).await;
            trap.release();
            output
        })
    }

    async fn rival_writes(&self, write: Write) {
        write.run(&self.rig.rival).await.unwrap();
    }

    async fn evict_receipts(&self) {
        let receipts = keys(&self.rig.server, "_cas:receipt:*").await;
        assert!(!receipts.is_empty());
        for receipt in receipts {
            self.rig.server.run(&["DEL", &receipt]).await;
        }
    }

    /// Checks that the server holds what `history` leaves, with each write applied once.
    async fn assert_history(&self, history: &[Write]) {
        let mut first = (self.write != Write::Create).then_some(0);
        for write in history {
            first = match write {
                Write::Create => Some(0),
                Write::Delete => None,
                _ => first.map(|balance| balance + 1),
            };
        }
        let count = |kind| history.iter().filter(|&&write| write == kind).count() as i64;
        let Rig { server, rival, .. } = &self.rig;
        let messages: i64 = server.query(&["XLEN", EVENTS.name()]).await;
        assert_eq!(
            (balance(rival, 1).await, balance(rival, 2).await, messages),
            (first, Some(count(Write::Transaction)), count(Write::Publish)),
            "after {history:?}"
        );
    }
}
