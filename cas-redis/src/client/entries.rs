//! The entries of streams, as replies have them. Anything unexpected is `None`.

use cas_core::backend::{Entry, EntryId};

use crate::client::resp::Reply;

pub(crate) fn entry_id(reply: Reply<'_>) -> Option<EntryId> {
    EntryId::parse(reply.str()?)
}

pub(crate) fn entry(reply: Reply<'_>) -> Option<Entry> {
    let mut parts = reply.list()?;
    let id = entry_id(parts.next()?)?;
    let fields = parts.next()?.pairs()?.map(|(name, value)| (name.to_vec(), value.to_vec()));
    Some(Entry { id, fields: fields.collect() })
}

pub(crate) fn entries(reply: Reply<'_>) -> Option<Vec<Entry>> {
    reply.list()?.map(entry).collect()
}

/// The id of the first in a list of entries, unless that is empty.
pub(crate) fn first_id(entries: Reply<'_>) -> Option<EntryId> {
    entry_id(entries.list()?.next()?.list()?.next()?)
}

/// The key and the entries of each stream in a reply to `XREAD` or `XREADGROUP`.
pub(crate) fn by_stream(reply: Reply<'_>) -> impl Iterator<Item = (&str, Reply<'_>)> {
    reply.list().into_iter().flatten().filter_map(|stream| {
        let mut parts = stream.list()?;
        Some((parts.next()?.str()?, parts.next()?))
    })
}
