use std::time::{Duration, SystemTime};

use crate::entity::Versioned;
use crate::model::{Error, ErrorKind, Key, Result, Ttl, unix_millis};

/// What a write does to the time at which its entity expires.
///
/// It takes effect in the same commit as the write, and does not by itself move the version. A
/// duration under a millisecond or over 100 years is refused, and so is a time that has passed.
///
/// ```
/// # use cas_core::{Expiry, MemoryStore, Versioned};
/// #[derive(Versioned, Clone)]
/// #[versioned(ttl = "30m")]
/// struct Session { id: String, views: u32 }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let sessions = MemoryStore::new().repository::<Session>().with_expiry(Expiry::Renew);
/// sessions.create(Session { id: "ab12".into(), views: 0 }).await?;
/// sessions.modify("ab12", |session| session.views += 1).await?; // 30 minutes from now
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expiry {
    /// A new entity gets its type's `ttl`, if there is one. An existing one keeps its expiry.
    #[default]
    Keep,
    /// The type's `ttl` starts afresh.
    Renew,
    /// The entity expires this long from now.
    After(Duration),
    /// The entity expires at this time, by the server's clock.
    At(SystemTime),
    /// A new entity expires this long from now. An existing one keeps its expiry.
    OnCreate(Duration),
    /// The entity does not expire.
    Never,
}

impl Expiry {
    pub(crate) fn resolve<T: Versioned>(self, key: &Key, creating: bool) -> Result<Ttl> {
        let refuse = |message| Err(Error::at(key, ErrorKind::InvalidInput, message));
        Ok(match (self, T::SCHEMA.ttl) {
            (Self::After(ttl) | Self::OnCreate(ttl), _) if !Ttl::RANGE.contains(&ttl) => {
                return refuse("a time to live must be between 1 ms and 100 years");
            }
            (Self::At(time), _) => match time.duration_since(SystemTime::now()) {
                Ok(left) if left <= *Ttl::RANGE.end() => Ttl::At(unix_millis(time)),
                Ok(_) => return refuse("the time of `Expiry::At` is over 100 years from now"),
                Err(_) => return refuse("the time of `Expiry::At` has passed"),
            },
            (Self::Renew, None) => {
                return refuse("`Expiry::Renew` needs `#[versioned(ttl = \"..\")]` on the type");
            }
            (Self::After(ttl), _) | (Self::Renew, Some(ttl)) => Ttl::Set(ttl),
            (Self::OnCreate(ttl), _) | (Self::Keep, Some(ttl)) if creating => Ttl::Set(ttl),
            (Self::Never, _) => Ttl::Remove,
            (Self::Keep | Self::OnCreate(_), _) => Ttl::Keep,
        })
    }
}
