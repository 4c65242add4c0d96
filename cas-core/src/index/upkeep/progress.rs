//! How far a build has come. It is stored, so that one store builds while the others wait, and so that
//! any of them can go on where one has stopped.
//!
//! Nothing but speed depends on it. Two stores that both think that they are building do the work twice.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::suspect::new_token;
use crate::backend::{Check, Commit, Guard, Lookup, Operation, Predicate, Sought, Write};
use crate::index::indexes::Indexes;
use crate::index::site::Site;
use crate::model::{Key, Result};

const REPORT_EVERY: Duration = Duration::from_millis(200);
/// A store that has not reported for this long is taken to have stopped.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);

/// It is a field of a hash. The value is a token that is new in each report, a space, and the cursor.
pub(super) struct BuildProgress<'a> {
    indexes: &'a Indexes,
    key: &'a Key,
    field: Vec<u8>,
    /// Where the scan goes on, unless it is at its start.
    pub cursor: Option<String>,
    reported: Instant,
}

impl<'a> BuildProgress<'a> {
    /// Takes on the build called `name`. It gives `None` if it has waited for another store to end it.
    pub async fn take_on(indexes: &'a Indexes, site: &'a Site, name: u64) -> Result<Option<Self>> {
        let (field, reported) = (format!("{name:016x}").into_bytes(), Instant::now());
        let mut this = Self { indexes, key: &site.builds, field, cursor: None, reported };
        let (mut seen, mut poll) = (None, FIRST_POLL);
        loop {
            if (seen.is_none() || this.reported.elapsed() >= LONGEST_SILENCE)
                && this.take_over(seen.as_deref()).await?
            {
                return Ok(Some(this));
            }
            sleep(poll).await;
            poll = LONGEST_POLL.min(2 * poll);
            let lookup = Lookup { key: this.key, sought: Sought::Field(&this.field) };
            match indexes.look_up(&[lookup]).await?.remove(0).values.pop() {
                None => return Ok(None),
                same if same == seen => {}
                report => (seen, this.reported) = (report, Instant::now()),
            }
        }
    }

    /// Says whether the `last` report was still the last.
    async fn take_over(&mut self, last: Option<&[u8]>) -> Result<bool> {
        let cursor = last.and_then(|it| str::from_utf8(it).ok()?.split_once(' '));
        self.cursor = cursor.map(|(_, cursor)| cursor.to_owned()).filter(|it| !it.is_empty());
        let predicate =
            Predicate::FieldIs { field: self.field.clone(), value: last.map(Vec::from) };
        let check = Check { key: self.key.clone(), predicate, guard: Guard::OwnKey };
        self.write(Some(check), self.new_report()).await
    }

    pub async fn report(&mut self) -> Result<()> {
        if self.reported.elapsed() >= REPORT_EVERY {
            self.write(None, self.new_report()).await?;
        }
        Ok(())
    }

    pub async fn end(mut self) -> Result<()> {
        self.write(None, Operation::RemoveField(self.field.clone())).await.map(drop)
    }

    fn new_report(&self) -> Operation {
        let cursor = self.cursor.as_deref().unwrap_or_default().as_bytes();
        let value = [&new_token()[..], b" ", cursor].concat();
        Operation::SetField { field: self.field.clone(), value }
    }

    async fn write(&mut self, check: Option<Check>, operation: Operation) -> Result<bool> {
        self.reported = Instant::now();
        let fill = |commit: &mut Commit| {
            commit.checks.extend(check.clone());
            commit.writes.push(Write { key: self.key.clone(), operation: operation.clone() });
        };
        self.indexes.commit(fill).await
    }
}
