//! Reads the notes in a script's reply. Anything unexpected is `None`.

use rmp::decode;

/// A list of notes, in the order of their requests.
pub(in crate::commit) struct ScriptNotes<'a> {
    rest: &'a [u8],
    left: u32,
}

/// The rest of one note, which must be read to its end.
pub(in crate::commit) struct Note<'n, 'a>(&'n mut &'a [u8]);

impl<'a> ScriptNotes<'a> {
    pub fn new(mut packed: &'a [u8]) -> Option<Self> {
        let left = decode::read_array_len(&mut packed).ok()?;
        Some(Self { rest: packed, left })
    }

    /// The next note if it is about the request at `index`, counted from 1.
    pub fn about(&mut self, index: i64) -> Option<Option<Note<'_, 'a>>> {
        let mut rest = self.rest;
        if self.left == 0 || Note(&mut rest).subject()? != index {
            return Some(None);
        }
        (self.rest, self.left) = (rest, self.left - 1);
        Some(Some(Note(&mut self.rest)))
    }

    pub fn are_read(&self) -> bool {
        self.left == 0 && self.rest.is_empty()
    }
}

impl<'a> Note<'_, 'a> {
    fn subject(&mut self) -> Option<i64> {
        self.list()?;
        self.integer()
    }

    pub fn integer(&mut self) -> Option<i64> {
        decode::read_int(self.0).ok()
    }

    /// Redis packs any bytes as a string.
    pub fn text(&mut self) -> Option<&'a [u8]> {
        let length = decode::read_str_len(self.0).ok()?;
        self.0.split_off(..length as usize)
    }

    /// The length of a list, whose items follow.
    pub fn list(&mut self) -> Option<u32> {
        decode::read_array_len(self.0).ok()
    }
}
