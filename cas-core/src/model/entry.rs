use std::fmt;

/// Names an entry of a stream. Later entries have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// The backend's clock when the entry was appended.
    pub millis: u64,
    /// Tells apart the entries of one millisecond.
    pub sequence: u64,
}

/// The names and values of an entry, in their order.
pub type EntryFields = Vec<(Vec<u8>, Vec<u8>)>;

/// An entry of a stream. Any client may have written it.
#[derive(Clone)]
pub struct Entry {
    /// Its id.
    pub id: EntryId,
    /// What it holds.
    pub fields: EntryFields,
}

impl EntryId {
    /// Reads what [`Display`](fmt::Display) writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (millis, sequence) = text.split_once('-')?;
        Some(Self { millis: millis.parse().ok()?, sequence: sequence.parse().ok()? })
    }

    /// The least id that is greater than this one.
    #[must_use]
    pub fn successor(self) -> Self {
        match self.sequence.checked_add(1) {
            Some(sequence) => Self { sequence, ..self },
            None => Self { millis: self.millis.saturating_add(1), sequence: 0 },
        }
    }
}

impl Entry {
    /// The value of the first field called `name`.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let field = self.fields.iter().find(|(field, _)| field == name.as_bytes());
        field.map(|(_, value)| &value[..])
    }

    /// The bytes in its names and values.
    pub fn size(&self) -> usize {
        self.fields.iter().map(|(name, value)| name.len() + value.len()).sum()
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("id", &self.id).finish_non_exhaustive()
    }
}
