//! MessagePack as Redis's `cmsgpack` reads it, which takes bytes as strings and knows no `bin`.
//!
//! One such argument costs the server far less than an argument for each value.

use rmp::Marker;
use rmp::encode::{self, ByteBuf};

pub(super) struct Packer(ByteBuf);

/// The entries of a small map that is being written.
pub(super) struct Options<'a> {
    packer: &'a mut Packer,
    count: u8,
}

// Writing to a `ByteBuf` cannot fail, which is why the results are dropped.
impl Packer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(ByteBuf::with_capacity(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    pub fn array(&mut self, length: usize) -> &mut Self {
        let _ = encode::write_array_len(&mut self.0, length as u32);
        self
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let _ = encode::write_str_len(&mut self.0, text.as_ref().len() as u32);
        self.0.as_mut_vec().extend_from_slice(text.as_ref());
        self
    }

    pub fn boolean(&mut self, value: bool) -> &mut Self {
        let _ = encode::write_bool(&mut self.0, value);
        self
    }

    pub fn integer(&mut self, value: u64) -> &mut Self {
        let _ = encode::write_uint(&mut self.0, value);
        self
    }

    pub fn float(&mut self, value: f64) -> &mut Self {
        let _ = encode::write_f64(&mut self.0, value);
        self
    }

    /// A map of up to 15 entries, or `false` if `fill` adds none.
    pub fn options(&mut self, fill: impl FnOnce(&mut Options<'_>)) {
        let marker = self.bytes().len();
        let mut options = Options { packer: self.boolean(false), count: 0 };
        fill(&mut options);
        if let count @ 1.. = options.count {
            self.0.as_mut_vec()[marker] = Marker::FixMap(count).to_u8();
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
