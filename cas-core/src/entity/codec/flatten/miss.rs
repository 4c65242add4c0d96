use std::{error, fmt};

use serde::de::{self, Expected, Unexpected};
use serde::ser;

use crate::entity::codec::flaw::Flaw;
use crate::model::{Error, ErrorKind, Key};

/// A [`Flaw`] in a flattened value, with what is known about where it is.
#[derive(Debug)]
pub(in crate::entity::codec) struct Miss {
    pub flaw: Flaw,
    pub member: Option<String>,
    /// What the type was offered and did not want. It never reaches a message.
    pub(super) refused: Option<OfferedValue>,
}

/// A member's value, as far as serde's errors describe it.
#[derive(Debug, PartialEq)]
pub(super) enum OfferedValue {
    Bool(bool),
    Number(f64),
    Text(String),
    Other,
}

impl Miss {
    pub(super) fn at(member: &str, flaw: Flaw) -> Self {
        Self { member: Some(member.into()), ..flaw.into() }
    }

    /// The error for the flattened `field`, whose type is `V`.
    #[cold]
    pub(in crate::entity::codec) fn report<V>(
        self,
        key: &Key,
        kind: ErrorKind,
        field: &str,
    ) -> Error {
        match self.member {
            Some(member) => self.flaw.report(key, kind, &member, &format!("a member of `{field}`")),
            None => self.flaw.report(key, kind, field, std::any::type_name::<V>()),
        }
    }
}

impl From<Flaw> for Miss {
    fn from(flaw: Flaw) -> Self {
        Self { flaw, member: None, refused: None }
    }
}

impl de::Error for Miss {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Flaw::Invalid.into()
    }

    fn missing_field(member: &'static str) -> Self {
        Self::at(member, Flaw::Missing)
    }

    fn invalid_type(offered: Unexpected<'_>, _: &dyn Expected) -> Self {
        let offer = match offered {
            Unexpected::Bool(value) => OfferedValue::Bool(value),
            Unexpected::Unsigned(number) => OfferedValue::Number(number as f64),
            Unexpected::Signed(number) => OfferedValue::Number(number as f64),
            Unexpected::Float(number) => OfferedValue::Number(number),
            Unexpected::Str(text) => OfferedValue::Text(text.into()),
            _ => OfferedValue::Other,
        };
        Self { refused: Some(offer), ..Flaw::Invalid.into() }
    }

    fn invalid_value(offered: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(offered, expected)
    }
}

impl ser::Error for Miss {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Flaw::Unserializable.into()
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.flaw.fmt(f)
    }
}

impl error::Error for Miss {}
