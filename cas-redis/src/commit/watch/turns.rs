//! Turns without a script.
//!
//! A slot's turns share one hash, and if everybody watched it, each claim would abort every other
//! commit in the slot. So whoever moves a key's turn also touches its *marker*, a key that never
//! holds anything, and a commit that was aborted once watches only the markers of its own keys.
//!
//! The script touches no markers, so a later try can slip past a turn that a script has just given out.
//! That costs the holder its attempt, and never an update.

use std::collections::HashMap;

use cas_core::Key;
use cas_core::backend::Turn;
use redis::Pipeline;

use super::series::Series;
use crate::client::resp::Reply;

/// Unless the hash is watched, it may have gained a longer turn than any that was read. It is then
/// kept for at least this many milliseconds.
const LEAST_UNWATCHED_LIFETIME: u64 = 60_000;

/// The turns of a slot, and the server's time in milliseconds, as they were read.
pub(super) struct SlotTurns {
    pub all: HashMap<String, Turn>,
    pub now: u64,
}

/// How one try watches turns.
#[derive(Clone, Copy)]
pub(super) struct Watching<'a> {
    pub turns_key: &'a str,
    /// Whether it watches the turns of the whole slot, as a first try does.
    pub whole_slot: bool,
}

impl Watching<'_> {
    /// Adds to a `WATCH` what shows a change to the turns of `keys`.
    pub fn add_keys<'k>(self, watch: &mut Series<'_>, mut keys: impl Iterator<Item = &'k Key>) {
        if !self.whole_slot {
            keys.for_each(|key| watch.add(self.marker(key)));
        } else if keys.next().is_some() {
            watch.add(self.turns_key);
        }
    }

    /// Asks for the time, which may be denied, and then for the turns.
    pub fn read(self, pipeline: &mut Pipeline) -> &mut Pipeline {
        pipeline.cmd("TIME").cmd("HGETALL").arg(self.turns_key)
    }

    /// It leaves out the key's braces, by which some servers would choose another slot.
    fn marker(self, key: &Key) -> String {
        format!("{}:{}", self.turns_key, key.as_str().replace(['{', '}'], ""))
    }
}

impl SlotTurns {
    /// Reads the reply to `HGETALL`.
    pub fn new(turns: Reply<'_>, now: u64) -> Option<Self> {
        let text = String::from_utf8_lossy;
        let all = turns.pairs()?.map(|(key, turn)| (text(key).into(), Turn::parse(&text(turn))));
        Some(Self { all: all.collect(), now })
    }

    /// The turn of each key.
    pub fn of<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> Vec<Turn> {
        keys.map(|key| self.all.get(key.as_str()).copied().unwrap_or_default()).collect()
    }

    /// Writes the keys' new turns. With the whole slot watched, it clears away dead ones too.
    pub fn save<'k>(
        self,
        pipeline: &mut Pipeline,
        moved: impl Iterator<Item = (&'k Key, Turn)>,
        watching: Watching<'_>,
    ) {
        let Self { mut all, now } = self;
        let Watching { turns_key, whole_slot } = watching;
        for (dead, _) in all.iter().filter(|(_, turn)| whole_slot && turn.lapses_at() <= now) {
            pipeline.cmd("HDEL").arg(turns_key).arg(dead);
        }
        for (key, turn) in moved {
            if turn.lapses_at() > now {
                pipeline.cmd("HSET").arg(turns_key).arg(key.as_str()).arg(turn.to_string());
            } else {
                pipeline.cmd("HDEL").arg(turns_key).arg(key.as_str());
            }
            all.insert(key.to_string(), turn);
            let marker = watching.marker(key);
            pipeline.cmd("SET").arg(&marker).arg("").cmd("DEL").arg(&marker);
        }
        let left = all.values().map(|turn| turn.lapses_at().saturating_sub(now));
        let least = if whole_slot { 0 } else { LEAST_UNWATCHED_LIFETIME };
        pipeline.cmd("PEXPIRE").arg(turns_key).arg(left.fold(least, u64::max));
    }
}
