//! A scan that misses no key, whatever happens to the servers meanwhile.
//!
//! `SCAN` gives every key that one server process holds from the first call to the last. So a *pass*
//! over a server begins again if the process changes, and covers only the slots that were wholly
//! there at each call. Passes follow each other until every slot is covered.

mod cursor;
mod slots;
mod visit;

use std::sync::Arc;

use cas_core::backend::{KeyPrefix, ScanPage};
use cas_core::{Error, ErrorKind, Result};

use crate::client::slot::{slot_of, tagged_slot};
use crate::client::topology::Topology;
use cursor::{Process, ScanCursor};
use slots::Slots;
pub(crate) use visit::process_of;
use visit::{Visit, visit};

/// A scan that must begin again more often than this in a row would give its first keys for ever.
const MAX_SETBACKS: u32 = 16;

pub(crate) async fn page(
    topology: &Arc<Topology>,
    prefix: &KeyPrefix,
    cursor: Option<&str>,
) -> Result<ScanPage> {
    let mut cursor = match cursor.map(ScanCursor::parse) {
        Some(Some(cursor)) => cursor,
        Some(None) => {
            return Err(Error::new(ErrorKind::InvalidInput, "the cursor is not a scan's"));
        }
        None => ScanCursor { left: slots_under(topology), setbacks: 0, pass: None },
    };
    let Visit { mut keys, pass } = match resume(topology, prefix, &mut cursor).await? {
        Some(visit) => visit,
        None => begin(topology, prefix, &cursor).await?,
    };
    if topology.is_cluster() {
        // The others come in the pass that covers them.
        keys.retain(|key| pass.covering.contains(slot_of(key.as_str())));
    }
    if pass.position == "0" {
        cursor.left.remove(&pass.covering);
        cursor.setbacks = 0;
    } else {
        cursor.pass = Some(pass);
    }
    Ok(ScanPage { keys, next: (!cursor.left.is_empty()).then(|| cursor.to_string()) })
}

/// The slots that the store's keys can be in.
fn slots_under(topology: &Topology) -> Slots {
    match tagged_slot(&topology.helper_prefix) {
        _ if !topology.is_cluster() => Slots::from_iter([0]),
        Some(slot) => Slots::from_iter([slot]),
        None => Slots::all(),
    }
}

/// The next page of the cursor's pass, unless there is none or it has to be given up.
async fn resume(
    topology: &Arc<Topology>,
    prefix: &KeyPrefix,
    cursor: &mut ScanCursor,
) -> Result<Option<Visit>> {
    let Some(before) = cursor.pass.take() else { return Ok(None) };
    if let Some(node) = topology.nodes().iter().find(|node| node.address == before.address) {
        let visit = visit(topology, node, prefix, &before.covering, Some(&before)).await?;
        if is_same(topology, &before.process, &visit.pass.process)
            && !visit.pass.covering.is_empty()
        {
            return Ok(Some(visit));
        }
    }
    cursor.setbacks += 1;
    if cursor.setbacks > MAX_SETBACKS {
        let message = format!(
            "the scan had to begin again {MAX_SETBACKS} times, as the server at {} or the \
             connection to it kept changing",
            before.address
        );
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(None)
}

/// Without a run id only an unbroken connection vouches for a process. Nor does the one id that a
/// proxy gives for several shards.
fn is_same(topology: &Topology, before: &Process, now: &Process) -> bool {
    let hides_shards = topology.is_fixed() && topology.has_slots();
    let id_suffices = !now.run_id.is_empty() && !hides_shards;
    before.run_id == now.run_id && (id_suffices || before.connection == now.connection)
}

/// The first page of a pass over any server that can cover some of the slots left.
async fn begin(topology: &Arc<Topology>, prefix: &KeyPrefix, cursor: &ScanCursor) -> Result<Visit> {
    let mut tried = Vec::new();
    for slot in cursor.left.iter() {
        let shard = topology.shard_of(slot);
        if !tried.contains(&shard) {
            tried.push(shard);
            let visit = visit(topology, &topology.node(slot), prefix, &cursor.left, None).await?;
            if !visit.pass.covering.is_empty() {
                return Ok(visit);
            }
        }
    }
    topology.doubt();
    let slot = cursor.left.iter().next().unwrap_or_default();
    let message = format!("slot {slot} cannot be scanned while it is migrating or has no primary");
    Err(Error::new(ErrorKind::Unavailable, message))
}
