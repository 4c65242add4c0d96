//! What a migration has done, and how that is counted.

use crate::entity::{Versioned, codec};
use crate::model::{Error, ErrorKind, Result};
use crate::store::Change;

/// No more is begun while the entities under way take this much.
pub(super) const BYTES_UNDER_WAY: usize = 16 << 20;

/// Progress is reported after this many records, and logged after a hundred times as many.
const REPORT_EVERY: u64 = 1000;
const LOG_EVERY: u64 = 100 * REPORT_EVERY;

/// What [`Repo::migrate`](super::Repo::migrate) has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Migration {
    /// The records that it has looked at. A scan may meet one twice.
    pub scanned: u64,
    /// Those that were behind, and that it has rewritten.
    pub rewritten: u64,
    /// Those that were indexed under other keys than they have now. Another client had changed the record,
    /// or a function that an index's closure calls now gives other keys.
    pub reindexed: u64,
    /// Those that it could not read or write. They may still be behind.
    pub failed: u64,
    /// How often it found a unique value with a further holder. Both keep it until one is changed.
    pub duplicates: u64,
    /// The first [`MAX_ERRORS`](Self::MAX_ERRORS) failures and duplicates. Each error has its key.
    pub errors: Vec<Error>,
}

impl Migration {
    /// The most errors that are kept.
    pub const MAX_ERRORS: usize = 100;

    fn keep(&mut self, error: Error) {
        if self.errors.len() < Self::MAX_ERRORS {
            self.errors.push(error);
        }
    }
}

pub(super) type ProgressCallback<'a> = &'a mut (dyn FnMut(&Migration) + Send);

/// Whose records a migration rewrites.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    OwnScope,
    ScopesWithin,
}

/// What became of one record.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    Rewritten,
    Current,
    /// It is gone by now, or is no entity of this type.
    Passed,
}

/// Counts records, and shows progress.
pub(super) struct Tally<'a> {
    entity: &'static str,
    report: Migration,
    progress: ProgressCallback<'a>,
}

impl<'a> Tally<'a> {
    pub fn new<T: Versioned>(progress: ProgressCallback<'a>) -> Self {
        Self { entity: T::SCHEMA.prefix, report: Migration::default(), progress }
    }

    /// Gives an error back if the records after this one would meet it too.
    pub fn count(&mut self, fate: Result<Fate>) -> Result<()> {
        let report = &mut self.report;
        match fate {
            Ok(Fate::Passed) => return Ok(()),
            Ok(Fate::Current) => {}
            Ok(Fate::Rewritten) => report.rewritten += 1,
            Err(error) if !is_about_one_record(&error) => return Err(error),
            Err(error) => {
                report.failed += 1;
                report.keep(error);
            }
        }
        report.scanned += 1;
        if report.scanned.is_multiple_of(REPORT_EVERY) {
            (self.progress)(report);
        }
        if report.scanned.is_multiple_of(LOG_EVERY) {
            self.log("migrating");
        }
        Ok(())
    }

    pub fn count_reindexed(&mut self, entities: u64) {
        self.report.reindexed += entities;
    }

    pub fn count_duplicate(&mut self, duplicate: Error) {
        self.report.duplicates += 1;
        self.report.keep(duplicate);
    }

    pub fn finish(self) -> Migration {
        (self.progress)(&self.report);
        self.log("migrated");
        self.report
    }

    fn log(&self, message: &str) {
        let Migration { scanned, rewritten, failed, .. } = self.report;
        tracing::info!(entity = self.entity, scanned, rewritten, failed, "{message}");
    }
}

fn is_about_one_record(error: &Error) -> bool {
    use ErrorKind::{Conflict, InvalidInput, OutOfBounds, Unreadable};
    matches!(error.kind(), Unreadable | InvalidInput | OutOfBounds | Conflict)
        || codec::is_misplaced(error)
}

/// The change that stores an entity anew if its record is behind.
pub(super) fn renew<T>(entity: Option<T>) -> Change<T> {
    entity.map_or_else(Change::keep, Change::renew)
}
