//! How large one commit can be.

use crate::model::{Error, ErrorKind, Key, MAX_COMMIT_ITEMS, MAX_COMMIT_SIZE, Result};

pub(super) fn check_item_count(key: &Key, items: usize) -> Result<()> {
    if items <= MAX_COMMIT_ITEMS {
        return Ok(());
    }
    let message = format!("one commit cannot have over {MAX_COMMIT_ITEMS} entities and messages");
    Err(Error::at(key, ErrorKind::InvalidInput, message))
}

pub(super) fn check_commit_size(key: &Key, bytes: usize) -> Result<()> {
    if bytes <= MAX_COMMIT_SIZE {
        return Ok(());
    }
    let mebibytes = MAX_COMMIT_SIZE >> 20;
    let message = format!("one commit cannot have over {mebibytes} MiB of entities and messages");
    Err(Error::at(key, ErrorKind::InvalidInput, message))
}
