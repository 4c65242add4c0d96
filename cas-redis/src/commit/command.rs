//! The command for each kind of write, which a script and a transaction send alike.

use std::borrow::Cow;

use cas_core::backend::{EntryId, Operation};
use smallvec::{SmallVec, smallvec};

/// What follows the key in a command.
pub(super) type Arguments<'a> = SmallVec<[Cow<'a, [u8]>; 3]>;

/// The command that makes `operation`. The caller itself adds a member whose score is a time.
pub(super) fn command_for(operation: &Operation) -> (&'static str, Arguments<'_>) {
    let (word, id_of) =
        (Cow::<[u8]>::Borrowed, |id: &EntryId| Cow::Owned(id.to_string().into_bytes()));
    match operation {
        Operation::SetField { field, value } => ("HSET", smallvec![word(field), word(value)]),
        Operation::RemoveField(field) => ("HDEL", smallvec![word(field)]),
        Operation::AddMember { member, .. } => ("ZADD", smallvec![word(b"0"), word(member)]),
        Operation::RemoveMember(member) => ("ZREM", smallvec![word(member)]),
        Operation::Append { fields, .. } => {
            let fields = fields.iter().flat_map(|(name, value)| [word(name), word(value)]);
            ("XADD", [word(b"*")].into_iter().chain(fields).collect())
        }
        Operation::Acknowledge { group, id } => {
            ("XACK", smallvec![word(group.as_bytes()), id_of(id)])
        }
        Operation::DeleteEntry(id) => ("XDEL", smallvec![id_of(id)]),
        Operation::Delete => ("DEL", Arguments::new()),
    }
}
