//! How large records have lately been, so that a batch of reads can be bounded in bytes.

/// A type that has not been read yet is taken to be this large. A dozen small records disprove it.
const AT_FIRST: usize = 256 << 10;
/// Reads of records that are this large have a lane of their own.
const BULKY: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Sizes {
    by_topic: Vec<usize>,
    /// Of the records that the merge rules read, whose types they do not know.
    untyped: usize,
}

impl Sizes {
    #[inline]
    pub fn expected(&self, topic: Option<usize>) -> usize {
        topic.map_or(self.untyped, |topic| self.by_topic.get(topic).copied().unwrap_or(AT_FIRST))
    }

    #[inline]
    pub fn is_bulky(&self, topic: usize) -> bool {
        self.expected(Some(topic)) >= BULKY
    }

    /// Whether records have been seen to be large, and not only taken to be.
    #[inline]
    pub fn is_large(&self, topic: Option<usize>) -> bool {
        self.expected(topic) > AT_FIRST
    }

    #[inline]
    pub fn learn(&mut self, topic: Option<usize>, size: usize) {
        let expected = match topic {
            Some(topic) => {
                self.by_topic.resize(self.by_topic.len().max(topic + 1), AT_FIRST);
                &mut self.by_topic[topic]
            }
            None => &mut self.untyped,
        };
        *expected = (3 * *expected + size) / 4;
    }
}
