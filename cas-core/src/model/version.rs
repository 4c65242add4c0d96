use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use crate::model::{Error, ErrorKind, serde_as_text};

/// The hash field in which a record stores its version.
pub(super) const VERSION_FIELD: &str = "_version";

/// A value together with the version at which it was read or written.
///
/// With serde it is `{"value": .., "version": "42-9f3a6c01d27be845"}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored<T> {
    /// The value.
    pub value: T,
    /// Its version.
    pub version: Version,
}

impl<T> Borrow<T> for Stored<T> {
    fn borrow(&self) -> &T {
        &self.value
    }
}

/// One state of one entity: a change count, and 64 bits that are partly random and partly follow
/// every stored field.
///
/// It does not repeat after a delete, a restore or a failover, and an edit by any client makes it
/// stale. So its text serves as an HTTP `ETag`. The exception is a JSON string, whose version follows its
/// bytes alone, and is the same whenever they are.
///
/// ```
/// let version: cas_core::Version = "42-9f3a6c01d27be845".parse()?;
/// assert_eq!(version.number(), 42);
/// assert_eq!(version.to_string(), "42-9f3a6c01d27be845");
/// # Ok::<(), cas_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    number: u64,
    nonce: u64,
}

impl Version {
    pub(crate) fn new(number: u64, nonce: u64) -> Self {
        Self { number, nonce }
    }

    /// A version that no entity has had before.
    pub(crate) fn fresh(number: u64) -> Self {
        Self { number, nonce: rand::random() }
    }

    /// How many changes the entity has seen: 1 once created, 0 if another client wrote it.
    pub fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn nonce(&self) -> u64 {
        self.nonce
    }

    /// This version with another number.
    pub(crate) fn numbered(self, number: u64) -> Self {
        Self { number, ..self }
    }

    /// This version with `bits` flipped in its second part.
    pub(crate) fn mixed_with(self, bits: u64) -> Self {
        Self { nonce: self.nonce ^ bits, ..self }
    }

    /// The text of this version, as `Display` writes it, without the formatting machinery.
    pub fn to_bytes(&self) -> impl AsRef<[u8]> + use<> {
        let mut text = ArrayVec::<u8, 37>::new();
        let mut nonce = [b'-'; 17];
        for (digits, byte) in nonce[1..].as_chunks_mut().0.iter_mut().zip(self.nonce.to_be_bytes())
        {
            *digits = [byte >> 4, byte & 0xf].map(|digit| DIGITS[usize::from(digit)]);
        }
        for part in [itoa::Buffer::new().format(self.number).as_bytes(), &nonce] {
            text.try_extend_from_slice(part).expect("a `u64` has 20 digits at most");
        }
        text
    }

    /// Accepts only what `Display` writes, because servers compare versions as text.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let (number @ ([b'0'] | [b'1'..=b'9', ..]), [b'-', nonce @ ..]) =
            text.split_last_chunk::<17>()?
        else {
            return None;
        };
        Some(Self::new(digits::<10>(number)?, digits::<16>(nonce)?))
    }
}

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// The value of each byte as one of [`DIGITS`]. A branch on random digits would seldom be predicted.
const VALUES: [u8; 256] = {
    let (mut values, mut digit) = ([u8::MAX; 256], 0);
    while digit < DIGITS.len() {
        values[DIGITS[digit] as usize] = digit as u8;
        digit += 1;
    }
    values
};

/// The value of lower-case digits, if it fits.
#[inline]
fn digits<const RADIX: u8>(text: &[u8]) -> Option<u64> {
    text.iter().try_fold(0u64, |value, &byte| {
        let digit = Some(VALUES[usize::from(byte)]).filter(|&digit| digit < RADIX)?;
        value.checked_mul(RADIX.into())?.checked_add(digit.into())
    })
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self.to_bytes().as_ref()))
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Version({self})")
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.as_bytes()).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "a version looks like `42-9f3a6c01d27be845`")
        })
    }
}

serde_as_text!(Version);
