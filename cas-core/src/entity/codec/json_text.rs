//! Takes JSON text apart and puts it together, without knowing the type that it holds.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::de::SliceRead;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::flaw::Flaw;
use crate::model::Record;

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

/// The name of an object's member, and its value in JSON.
pub(super) type JsonMember<'a> = (Cow<'a, str>, &'a str);

type JsonMembers<'a> = SmallVec<[JsonMember<'a>; 16]>;

/// The outermost level of a text.
pub(super) enum JsonNode<'a> {
    Object(Vec<JsonMember<'a>>),
    Array(Vec<&'a str>),
    /// A scalar, or no JSON at all.
    Leaf,
}

impl<'a> JsonNode<'a> {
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

pub(super) fn by_name<'a>(members: &'a [JsonMember<'_>]) -> HashMap<&'a str, &'a str> {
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
    type Value = JsonMembers<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<JsonMembers<'de>, A::Error> {
        let mut members = JsonMembers::new();
        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            members.push((name, value.get()));
        }
        Ok(members)
    }
}
