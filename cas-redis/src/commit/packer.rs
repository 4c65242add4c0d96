//! MessagePack as Redis's `cmsgpack` reads it, which takes bytes as strings and knows no `bin`.
//!
//! One such argument costs the server far less than an argument for each value.

use rmp::Marker;
use rmp::encode::{self, ByteBuf};

/// Writes one list, whose items come in runs.
pub(super) struct Packer {
    bytes: ByteBuf,
    items: u32,
}

/// The entries of a small map that is being written.
pub(super) struct Options<'a> {
    packer: &'a mut Packer,
    count: u8,
}

// Writing to a `ByteBuf` cannot fail, which is why the results are dropped.
impl Packer {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(bytes);
        // The length is filled in at the end.
        bytes.extend([Marker::Array32.to_u8(), 0, 0, 0, 0]);
        Self { bytes: bytes.into(), items: 0 }
    }

    pub fn finish(self) -> Vec<u8> {
        let mut bytes = self.bytes.into_vec();
        bytes[1..5].copy_from_slice(&self.items.to_be_bytes());
        bytes
    }

    /// Begins a run with the place of its last item, counted from 1. The caller writes `count` more.
    pub fn run_of(&mut self, count: usize) -> &mut Self {
        self.items += 1 + count as u32;
        self.integer(self.items.into())
    }

    pub fn array(&mut self, length: usize) -> &mut Self {
        let _ = encode::write_array_len(&mut self.bytes, length as u32);
        self
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let _ = encode::write_str_len(&mut self.bytes, text.as_ref().len() as u32);
        self.bytes.as_mut_vec().extend_from_slice(text.as_ref());
        self
    }

    pub fn boolean(&mut self, value: bool) -> &mut Self {
        let _ = encode::write_bool(&mut self.bytes, value);
        self
    }

    pub fn integer(&mut self, value: u64) -> &mut Self {
        let _ = encode::write_uint(&mut self.bytes, value);
        self
    }

    pub fn float(&mut self, value: f64) -> &mut Self {
        let _ = encode::write_f64(&mut self.bytes, value);
        self
    }

    /// A map of up to 15 entries, or `false` if `fill` adds none.
    pub fn options(&mut self, fill: impl FnOnce(&mut Options<'_>)) {
        let marker = self.bytes.as_slice().len();
        let mut options = Options { packer: self.boolean(false), count: 0 };
        fill(&mut options);
        if let count @ 1.. = options.count {
            self.bytes.as_mut_vec()[marker] = Marker::FixMap(count).to_u8();
        }
    }
}

impl Options<'_> {
    /// Starts an entry. The caller writes its value.
    pub fn add(&mut self, name: &str) -> &mut Packer {
        self.count += 1;
        self.packer.text(name)
    }
}
