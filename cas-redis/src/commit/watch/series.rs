//! Commands that take any number of keys or fields, cut to a length that every server takes.

use redis::{Pipeline, ToRedisArgs};

use crate::commit::capacity::MOST_ARGUMENTS;

/// An item is a key, a field, or a field with its value. The command's name and key come besides.
const MOST_ITEMS: usize = (MOST_ARGUMENTS - 2) / 2;

/// As many commands of one kind as its items need, which is none if there is no item.
pub(super) struct Series<'a> {
    pipeline: &'a mut Pipeline,
    command: &'static str,
    key: Option<&'a str>,
    items: usize,
}

impl<'a> Series<'a> {
    pub fn watch(pipeline: &'a mut Pipeline) -> Self {
        Self { pipeline, command: "WATCH", key: None, items: 0 }
    }

    pub fn on(key: &'a str, command: &'static str, pipeline: &'a mut Pipeline) -> Self {
        Self { pipeline, command, key: Some(key), items: 0 }
    }

    pub fn add(&mut self, item: impl ToRedisArgs) {
        if self.items.is_multiple_of(MOST_ITEMS) {
            self.pipeline.cmd(self.command).arg(self.key);
        }
        self.pipeline.arg(item);
        self.items += 1;
    }
}
