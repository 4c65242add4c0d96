//! Cluster slots: which one a key is in, and how to put a key in a given one.

use std::sync::LazyLock;

/// The number of slots in a Cluster.
pub const SLOTS: usize = 16384;

/// The slot of `key`, as the Cluster specification defines it.
pub fn slot_of(key: &str) -> u16 {
    hash(hash_tag(key).unwrap_or(key))
}

/// The slot of every key that begins with `prefix`, if that has a hash tag.
pub fn tagged_slot(prefix: &str) -> Option<u16> {
    hash_tag(prefix).map(hash)
}

/// What stands in the first braces of `key`, unless that is nothing.
pub(crate) fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

/// The slot of the keys whose hash tag is `tag`.
pub(super) fn hash(tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS as u16
}

/// The smallest number that, as a hash tag, puts a key in `slot`. Every process finds the same one.
pub fn tag_for(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![None; SLOTS];
        let mut missing = SLOTS;
        for tag in 0u32.. {
            let place = &mut tags[usize::from(hash(itoa::Buffer::new().format(tag)))];
            missing -= usize::from(place.is_none());
            place.get_or_insert(tag);
            if missing == 0 {
                break;
            }
        }
        tags.into_iter().flatten().collect()
    });
    TAGS[usize::from(slot)]
}
