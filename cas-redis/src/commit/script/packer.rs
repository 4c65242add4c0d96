//! MessagePack as Redis's `cmsgpack` reads it, which takes bytes as strings and knows no `bin`.
//!
//! One such argument costs the server far less than an argument for each value.

use cas_core::backend::Ttl;
use rmp::Marker;
use rmp::encode::{self, ByteBuf};

use crate::commit::time::millis;

pub(in crate::commit) struct Packer(ByteBuf);

/// A list that is being written, whose items come in runs.
pub(super) struct Runs<'a> {
    packer: &'a mut Packer,
    items: u32,
}

/// The entries of a small map that is being written.
pub(super) struct Options<'a> {
    packer: &'a mut Packer,
    count: u8,
}

// Writing to a `ByteBuf` cannot fail, which is why the results are dropped.
impl Packer {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(ByteBuf::with_capacity(bytes))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    /// A list of what `fill` writes.
    pub(super) fn runs(&mut self, fill: impl FnOnce(&mut Runs<'_>)) {
        let length_at = self.as_bytes().len() + 1;
        self.0.as_mut_vec().extend([Marker::Array32.to_u8(), 0, 0, 0, 0]);
        let mut runs = Runs { packer: self, items: 0 };
        fill(&mut runs);
        let length = runs.items.to_be_bytes();
        self.0.as_mut_vec()[length_at..][..length.len()].copy_from_slice(&length);
    }

    pub(super) fn append(&mut self, other: &Self) {
        self.0.as_mut_vec().extend_from_slice(other.as_bytes());
    }

    /// A string that holds what `fill` writes.
    pub(super) fn nested(&mut self, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.0.as_mut_vec().extend([Marker::Str32.to_u8(), 0, 0, 0, 0]);
        let start = self.as_bytes().len();
        fill(self);
        let length = ((self.as_bytes().len() - start) as u32).to_be_bytes();
        self.0.as_mut_vec()[start - length.len()..start].copy_from_slice(&length);
        self
    }

    pub(super) fn array(&mut self, length: usize) -> &mut Self {
        let _ = encode::write_array_len(&mut self.0, length as u32);
        self
    }

    pub(super) fn map(&mut self, length: usize) -> &mut Self {
        let _ = encode::write_map_len(&mut self.0, length as u32);
        self
    }

    #[inline]
    pub(super) fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let _ = encode::write_str_len(&mut self.0, text.as_ref().len() as u32);
        self.0.as_mut_vec().extend_from_slice(text.as_ref());
        self
    }

    pub(super) fn boolean(&mut self, value: bool) -> &mut Self {
        let _ = encode::write_bool(&mut self.0, value);
        self
    }

    pub(super) fn integer(&mut self, value: u64) -> &mut Self {
        let _ = encode::write_uint(&mut self.0, value);
        self
    }

    pub(super) fn signed(&mut self, value: i64) -> &mut Self {
        let _ = encode::write_sint(&mut self.0, value);
        self
    }

    pub(super) fn float(&mut self, value: f64) -> &mut Self {
        let _ = encode::write_f64(&mut self.0, value);
        self
    }

    pub(super) fn ttl(&mut self, ttl: Ttl) -> &mut Self {
        match ttl {
            Ttl::Keep => self.boolean(false),
            Ttl::Set(ttl) => self.integer(millis(ttl)),
            Ttl::At(at) => self.float(-(at.max(2) as f64)),
            Ttl::Remove => self.float(-1.0),
        }
    }

    /// A map of up to 15 entries, or `false` if `fill` adds none.
    pub(super) fn options(&mut self, fill: impl FnOnce(&mut Options<'_>)) -> &mut Self {
        let marker = self.as_bytes().len();
        let mut options = Options { packer: self.boolean(false), count: 0 };
        fill(&mut options);
        if let count @ 1.. = options.count {
            self.0.as_mut_vec()[marker] = Marker::FixMap(count).to_u8();
        }
        self
    }
}

impl Runs<'_> {
    /// Begins a run with the place of its last item, counted from 1. The caller writes `count` more.
    pub fn begin(&mut self, count: usize) -> &mut Packer {
        self.items += 1 + count as u32;
        self.packer.integer(self.items.into())
    }

    /// Adds the runs that `fill` writes and then `false`, and gives the place of the first.
    pub fn series(&mut self, fill: impl FnOnce(&mut Self)) -> u64 {
        let first = self.items + 1;
        fill(self);
        self.items += 1;
        self.packer.boolean(false);
        first.into()
    }
}

impl Options<'_> {
    /// Starts an entry. The caller writes its value.
    pub fn add(&mut self, name: &str) -> &mut Packer {
        self.count += 1;
        self.packer.text(name)
    }

    /// Adds an entry that is true, if `is_set`.
    pub fn flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.add(name).boolean(true);
        }
    }
}
