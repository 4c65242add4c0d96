use std::marker::PhantomData;

use bincode::config::standard;
use serde::Deserializer;
use serde::de::DeserializeSeed;

use super::adapter::{Adapter, Own, Through};
use super::flaw::Flaw;
use super::format::{Format, Presence};
use super::guard::{self, Notes};
use super::room::write_within;
use super::{Buffer, Json};

/// bincode 2 in its standard configuration: little-endian, with variable-length integers.
#[derive(Debug)]
pub struct Bincode;

impl Format for Bincode {
    const SHARED: bool = false;

    fn encode_within<A: Adapter>(
        value: &A::Value,
        out: &mut Buffer,
        room: usize,
    ) -> Result<Presence, Flaw> {
        write_within(out, room, |out| {
            bincode::serde::encode_into_std_write(Through::<A>(value), out, standard())
        })?;
        Ok(Presence::Present)
    }

    fn take<A: Adapter>(bytes: &mut &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
        // bincode's own limit is a constant. The guard's follows the input, so a corrupt length
        // costs no more than the bytes that are really there.
        let (value, used) = guard::limit(bytes.len(), notes, |limits| {
            let seed = limits.on(Seed::<A>(PhantomData));
            bincode::serde::seed_decode_from_slice(seed, bytes, standard())
                .map_err(|_| Flaw::Invalid)
        })?;
        *bytes = &bytes[used..];
        Ok(value)
    }
}

struct Seed<A>(PhantomData<A>);

impl<'de, A: Adapter> DeserializeSeed<'de> for Seed<A> {
    type Value = A::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<A::Value, D::Error> {
        A::deserialize(value)
    }
}

/// A flattened field of packed bincode: a string of JSON, since such types need their names.
#[derive(Debug)]
pub struct JsonInBincode;

impl Format for JsonInBincode {
    const SHARED: bool = false;

    fn encode_within<A: Adapter>(
        value: &A::Value,
        out: &mut Buffer,
        room: usize,
    ) -> Result<Presence, Flaw> {
        let mut json = Buffer::new();
        Json::encode_within::<A>(value, &mut json, room)?;
        let json = String::from_utf8(json.into_vec()).map_err(|_| Flaw::Unserializable)?;
        Bincode::encode::<Own<String>>(&json, out)
    }

    fn take<A: Adapter>(bytes: &mut &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
        Json::decode::<A>(Bincode::take::<Own<String>>(bytes, notes)?.as_bytes(), notes)
    }
}
