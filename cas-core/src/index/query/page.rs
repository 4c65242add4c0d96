//! The first so many matches of a query.

use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::matches::{Match, Matches};
use crate::entity::Versioned;
use crate::index::unread::PORTION;
use crate::model::{Result, Stored};

/// A page that falls short asks for spare entries, this many times more in each round. Beyond
/// [`FEW_SPARE`] of them, it reads no more at once than is safe to read ahead.
const GROWTH: usize = 4;
const FEW_SPARE: usize = 16;

/// Some results of a [`Query`](crate::Query).
///
/// With serde it is `{"items": [..], "next": ..}`, so a handler can return it as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    /// As many as were asked for, unless they are the last.
    pub items: Vec<Stored<T>>,
    /// Where the next page begins, unless nothing follows.
    pub next: Option<Cursor>,
}

impl<T: Versioned> Matches<T> {
    /// The first matches, and whether more may follow. Those that do not `count` come on top of the `limit`.
    pub(super) async fn first(
        &mut self,
        limit: usize,
        counts: impl Fn(&Match<T>) -> bool + Sync,
    ) -> Result<(Vec<Match<T>>, bool)> {
        let (mut found, mut spare, mut has_more) = (Vec::new(), 0, false);
        loop {
            let lacking = limit - found.iter().filter(|it| counts(it)).count();
            if self.is_window_read() && (lacking == 0 || self.walk.is_over()) {
                return Ok((found, has_more || !self.walk.is_over()));
            }
            if spare <= FEW_SPARE && self.is_window_read() {
                self.advance(lacking + spare).await?;
                found.extend(self.read_window().await?);
            } else {
                found.extend(self.next(lacking + spare).await?.unwrap_or_default());
                self.selected().sort(&mut found);
            }
            // Stale entries come in runs, as when many entities expire together.
            spare = (GROWTH * spare + 1).min(PORTION);
            let last = found.iter().enumerate().filter(|(_, it)| counts(it)).nth(limit - 1);
            if let Some((last, _)) = last {
                has_more |= found.len() > last + 1;
                found.truncate(last + 1);
            }
        }
    }
}
