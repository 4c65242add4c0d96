//! Cluster slots. They are computed in `cas-core`, since partitions rest on them on every backend.

pub(crate) use cas_core::backend::slot::{SLOTS, slot_of, tag_for, tagged_slot};

#[cfg(test)]
mod tests {
    use redis::cluster_routing::Slot;

    use super::*;

    #[test]
    fn slots_agree_with_the_cluster_client() {
        for key in ["", "account:7", "a{b}c", "{}x", "a{}{b}", "a{{b}}", "a{b", "a}b{c}", "é{ü}"]
        {
            assert_eq!(Slot::new(slot_of(key)), Some(Slot::for_key(key)), "{key}");
        }
    }

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..SLOTS as u16 {
            assert_eq!(slot_of(&format!("_cas:turns:{{{}}}", tag_for(slot))), slot);
        }
    }
}
