//! JSON values, and the object that holds an entity packed as JSON.

use std::borrow::Cow;
use std::{fmt, mem};

use foldhash::HashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::de::SliceRead;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::Buffer;
use super::adapter::{Adapter, Through};
use super::flaw::Flaw;
use super::format::{Format, Presence};
use super::guard::{self, Notes};
use super::room::write_within;
use super::spelling::quote_decimals;
use crate::entity::FieldSpec;
use crate::model::Record;

/// The format of each member of an entity packed as JSON.
#[derive(Debug)]
pub struct Json;

impl Format for Json {
    const SHARED: bool = true;

    fn encode_within<A: Adapter>(
        value: &A::Value,
        out: &mut Buffer,
        room: usize,
    ) -> Result<Presence, Flaw> {
        write_within(out, room, |out| serde_json::to_writer(out, &Through::<A>(value)))?;
        Ok(Presence::Present)
    }

    fn take<A: Adapter>(bytes: &mut &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
        let bytes = mem::take(bytes);
        let value = read::<A>(bytes, notes)?;
        Ok(if notes.may_have_rounded() { with_all_digits::<A>(bytes, value) } else { value })
    }
}

fn read<A: Adapter>(bytes: &[u8], notes: &Notes) -> Result<A::Value, Flaw> {
    guard::limit(bytes.len(), notes, |limits| parse(bytes, |json| A::deserialize(limits.on(json))))
}

/// Reads `bytes` again if decimals in `value` got their numbers by way of an `f64`.
#[inline(never)]
pub(super) fn with_all_digits<A: Adapter>(bytes: &[u8], value: A::Value) -> A::Value {
    let mut ours = Buffer::new();
    let quoted =
        Json::encode::<A>(&value, &mut ours).ok().and_then(|_| quote_decimals(bytes, &ours));
    quoted.and_then(|text| read::<A>(text.as_bytes(), &Notes::default()).ok()).unwrap_or(value)
}

/// Runs `read` on a parser for `bytes`, which must hold one JSON value and no more.
pub(super) fn parse<'de, T>(
    bytes: &'de [u8],
    read: impl FnOnce(&mut serde_json::Deserializer<SliceRead<'de>>) -> serde_json::Result<T>,
) -> Result<T, Flaw> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    read(&mut parser).and_then(|value| parser.end().map(|()| value)).map_err(describe)
}

#[cold]
fn describe(error: serde_json::Error) -> Flaw {
    let message = error.to_string();
    // The one message that is passed on, since it quotes the type and not the data.
    let missing = message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`'));
    let remark = match missing {
        Some((member, _)) => format!("the JSON lacks the member `{member}`"),
        None => {
            let cause = if error.is_data() { "unexpected" } else { "malformed" };
            format!("{cause} JSON at line {}, column {}", error.line(), error.column())
        }
    };
    Flaw::Json(remark.into())
}

/// Splits an object into its members, each still in JSON, so that unknown ones stay as they are.
pub(super) fn unpack(bytes: &[u8]) -> Result<Record, Flaw> {
    let members = parse(bytes, |json| json.deserialize_map(ObjectVisitor))?;
    Ok(Record::unversioned(members.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()))))
}

/// Joins `members` into an object: the known fields in their order, then any others.
pub(super) fn pack(members: &Record, fields: &[FieldSpec], out: &mut Buffer) {
    let known = || fields.iter().filter(|spec| !spec.flatten).flat_map(FieldSpec::names);
    let mut written = 0;
    out.push(b'{');
    for (name, value) in known().filter_map(|name| Some((name, members.get(name)?))) {
        push_member(name, value, written, out);
        written += 1;
    }
    for (name, value) in members.fields() {
        if written < members.fields().len() && known().all(|known| known.as_bytes() != name) {
            push_member(&String::from_utf8_lossy(name), value, written, out);
            written += 1;
        }
    }
    out.push(b'}');
}

fn push_member(name: &str, value: &[u8], position: usize, out: &mut Buffer) {
    if position > 0 {
        out.push(b',');
    }
    serde_json::to_writer(&mut *out, name).expect("a string can be written to memory");
    out.push(b':');
    out.extend_from_slice(value);
}

/// The name of an object's member, and its value in JSON.
pub(super) type Member<'a> = (Cow<'a, str>, &'a str);

type Members<'a> = SmallVec<[Member<'a>; 16]>;

/// The outermost level of a text.
pub(super) enum Node<'a> {
    Object(Vec<Member<'a>>),
    Array(Vec<&'a str>),
    /// A scalar, or no JSON at all.
    Leaf,
}

impl<'a> Node<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        let bytes = text.as_bytes();
        let node = match bytes.trim_ascii_start().first() {
            Some(b'{') => parse(bytes, |json| json.deserialize_map(ObjectVisitor))
                .map(|members| Self::Object(members.into_vec())),
            Some(b'[') => parse(bytes, |json| Vec::<&RawValue>::deserialize(json))
                .map(|elements| Self::Array(elements.into_iter().map(RawValue::get).collect())),
            _ => return Self::Leaf,
        };
        node.unwrap_or(Self::Leaf)
    }
}

pub(super) fn by_name<'a>(members: &'a [Member<'_>]) -> HashMap<&'a str, &'a str> {
    members.iter().map(|(name, value)| (&**name, *value)).collect()
}

/// Joins members that are in JSON already.
pub(super) fn object<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let member = |(name, value)| format!("{}:{value}", serde_json::Value::from(name));
    format!("{{{}}}", members.into_iter().map(member).collect::<Vec<_>>().join(","))
}

/// Joins elements that are in JSON already.
pub(super) fn array(elements: impl Iterator<Item = String>) -> String {
    format!("[{}]", elements.collect::<Vec<_>>().join(","))
}

struct ObjectVisitor;

/// A member's name, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<'de>, A::Error> {
        let mut members = Members::new();
        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            members.push((name, value.get()));
        }
        Ok(members)
    }
}
