//! What the servers' errors mean for a call.

use std::error::Error as _;
use std::io;
use std::iter::successors;

use cas_core::{Error, ErrorKind, Key};

use crate::client::resp::Reply;

/// An error reply, or the text of one that a script caught.
#[derive(Clone, Debug)]
pub(crate) struct Rejection {
    pub reason: Reason,
    text: String,
}

/// Except for `Unknown`, the command that was refused wrote nothing. That says nothing about an
/// earlier sending of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The key is served elsewhere now.
    Moved,
    /// The key has left a slot that is migrating.
    Ask,
    /// The server cannot do it at the moment.
    Busy,
    /// The keys of one command are in several slots.
    CrossSlot,
    NoScript,
    WrongType,
    NoGroup,
    Credentials,
    ScriptingDenied,
    KeyDenied,
    /// The user may not run the command, or the server does not have it.
    CommandDenied,
    /// Out of memory.
    Full,
    /// A failing disk, say.
    Denied,
    Unknown,
}

/// The first match decides. Redis 6.2 wraps a script's errors in `ERR`, so codes are looked for
/// among the words, and what has no code of its own in any version is known by its wording.
const SIGNS: &[(&str, Reason)] = &[
    ("NOGROUP", Reason::NoGroup),
    ("MOVED", Reason::Moved),
    ("READONLY", Reason::Moved),
    ("CLUSTERDOWN", Reason::Moved),
    ("MASTERDOWN", Reason::Moved),
    ("ASK", Reason::Ask),
    ("TRYAGAIN", Reason::Busy),
    ("LOADING", Reason::Busy),
    ("BUSY", Reason::Busy),
    ("NOREPLICAS", Reason::Busy),
    ("cluster is down", Reason::Busy),
    ("non local key", Reason::Busy),
    ("max number of clients", Reason::Busy),
    ("CROSSSLOT", Reason::CrossSlot),
    ("same slot", Reason::CrossSlot),
    ("NOSCRIPT", Reason::NoScript),
    ("WRONGTYPE", Reason::WrongType),
    ("NOAUTH", Reason::Credentials),
    ("WRONGPASS", Reason::Credentials),
    ("Authentication required", Reason::Credentials),
    ("'eval'", Reason::ScriptingDenied),
    ("'evalsha'", Reason::ScriptingDenied),
    ("'EVAL'", Reason::ScriptingDenied),
    ("'EVALSHA'", Reason::ScriptingDenied),
    ("`EVAL`", Reason::ScriptingDenied),
    ("`EVALSHA`", Reason::ScriptingDenied),
    ("permissions to access", Reason::KeyDenied),
    ("NOPERM", Reason::CommandDenied),
    ("OOM", Reason::Full),
    ("Out of memory", Reason::Full),
    ("MISCONF", Reason::Denied),
    ("ACL failure", Reason::CommandDenied),
    ("executing the script can't", Reason::CommandDenied),
    ("unknown command", Reason::CommandDenied),
    ("command called from", Reason::CommandDenied),
    ("command is not allowed from script", Reason::CommandDenied),
];

/// Why keys that share a slot on a Cluster may not do so behind one address, and what to do.
pub(crate) const OTHER_HASHING: &str = "the server takes another hash tag than the first pair, as \
    Redis Enterprise's standard hashing policy does: give the database the Redis hashing policy, \
    or use neither `partitions` nor braces in the namespace";

impl Rejection {
    pub fn parse(text: &str) -> Self {
        let text = without_arguments(text);
        let shows = |sign: &str| {
            if sign.bytes().all(|byte| byte.is_ascii_uppercase()) {
                text.split(' ').any(|word| word.trim_start_matches('-') == sign)
            } else {
                text.contains(sign)
            }
        };
        let reason = SIGNS.iter().find(|(sign, _)| shows(sign)).map_or(Reason::Unknown, |s| s.1);
        Self { reason, text: text.to_owned() }
    }

    /// Stands for a passing trouble that the server has not put into words.
    pub fn busy(text: &str) -> Self {
        Self { reason: Reason::Busy, text: text.to_owned() }
    }

    /// The rejection that `reply` is, if it is one.
    #[inline]
    pub fn of(reply: Reply<'_>) -> Option<Self> {
        match reply {
            Reply::Error(text) => Some(Self::parse(&String::from_utf8_lossy(text))),
            _ => None,
        }
    }

    /// The same rejection, from one who knows that nothing was written.
    pub fn without_doubt(self) -> Self {
        let reason = if self.reason == Reason::Unknown { Reason::Denied } else { self.reason };
        Self { reason, ..self }
    }

    /// Whether a script raised it as it ran.
    pub fn is_from_script(&self) -> bool {
        self.says("user_script")
    }

    pub fn says(&self, words: &str) -> bool {
        self.text.contains(words)
    }

    /// The host and port in `ASK 3999 host:6381`. An empty host is that of the sender.
    pub fn destination(&self) -> Option<(&str, u16)> {
        let (host, port) = self.text.split(' ').nth(2)?.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']), port.parse().ok()?))
    }

    /// The error of a command that has no key.
    pub fn error(&self) -> Error {
        let (kind, message) = self.describe();
        Error::new(kind, message)
    }

    /// The error for `server` not saying where the primaries are.
    pub fn of_setup(&self, server: &str) -> Error {
        let (kind, message) = self.describe();
        let kind = if kind == ErrorKind::Unavailable { kind } else { ErrorKind::Configuration };
        Error::new(kind, format!("cannot ask {server} for the primaries: {message}"))
    }

    /// The error of a call on `key` that is known to have written nothing.
    pub fn at(&self, key: &Key) -> Error {
        let (kind, message) = self.describe();
        Error::at(key, kind, message)
    }

    pub fn describe(&self) -> (ErrorKind, String) {
        let text = &with_abridged_keys(&self.text);
        match self.reason {
            Reason::Moved | Reason::Ask | Reason::Busy | Reason::NoScript => {
                (ErrorKind::Unavailable, format!("the server cannot serve this now: {text}"))
            }
            Reason::WrongType => {
                (ErrorKind::Unreadable, "the key holds another Redis type (WRONGTYPE)".to_owned())
            }
            Reason::NoGroup => {
                (ErrorKind::AlreadyAcknowledged, "the consumer group is gone".to_owned())
            }
            Reason::Credentials => {
                (ErrorKind::Configuration, format!("the user name or password is wrong: {text}"))
            }
            Reason::ScriptingDenied => (
                ErrorKind::Configuration,
                format!(
                    "scripting is denied ({text}): allow EVAL and EVALSHA, or turn on the `watch` \
                     feature and use `Builder::commit_with_watch`"
                ),
            ),
            Reason::KeyDenied => (
                ErrorKind::Rejected,
                format!(
                    "the server denies this key, or the helper keys `[namespace:]_cas:*`: {text}"
                ),
            ),
            Reason::CommandDenied => (
                ErrorKind::Rejected,
                format!(
                    "the server denies or lacks a command ({text}): the store needs Redis 6.2 or \
                     later, and the ACL rules in the production guide"
                ),
            ),
            Reason::Full => (
                ErrorKind::Rejected,
                format!("the server's memory is full ({text}): delete keys, or raise `maxmemory`"),
            ),
            Reason::CrossSlot => (
                ErrorKind::Configuration,
                format!(
                    "the server has these keys in several slots ({text}). If one of them has two \
                     pairs of braces, {OTHER_HASHING}"
                ),
            ),
            Reason::Denied | Reason::Unknown => {
                (ErrorKind::Rejected, format!("the server refused: {text}"))
            }
        }
    }
}

/// An unknown command is echoed with its arguments, which hold stored values or a password.
fn without_arguments(text: &str) -> &str {
    text.split(", with args").next().unwrap_or(text)
}

/// Servers put keys in single quotes, and one may belong to another call of the batch.
fn with_abridged_keys(text: &str) -> String {
    let pieces = text.split('\'').map(|piece| match piece.contains(':') && !piece.contains(' ') {
        true => Key::from(piece).abridged().to_string(),
        false => piece.to_owned(),
    });
    pieces.collect::<Vec<_>>().join("'")
}

/// Why a pipeline got no replies.
#[derive(Clone)]
pub(crate) struct Undelivered {
    pub error: Error,
    /// Whether the server may have received it, or may yet.
    pub maybe_sent: bool,
}

/// The error for a failure to get a working connection to `place`.
pub(crate) fn cannot_connect(place: &str, cause: io::Error) -> Error {
    let code = cause.get_ref().and_then(|cause| cause.downcast_ref()).map(redis::RedisError::kind);
    let remedy = tls_remedy(&cause);
    let lasts = remedy.is_some() || code == Some(redis::ErrorKind::InvalidClientConfig);
    let kind = if lasts { ErrorKind::Configuration } else { ErrorKind::Unavailable };
    let message = format!("cannot connect to {place}: {cause}{}", remedy.unwrap_or_default());
    Error::new(kind, message).caused_by(cause)
}

/// What to add to a TLS failure that trying again would not mend. It is known by its wording, which
/// is all that reaches the store through a connection of redis-rs.
fn tls_remedy(cause: &io::Error) -> Option<&'static str> {
    const ABOUT_THE_CLIENT: [&str; 7] = [
        "Certificate",
        "BadCertificate",
        "UnsupportedCertificate",
        "UnknownCA",
        "AccessDenied",
        "DecryptError",
        "HandshakeFailure",
    ];
    let text = cause.to_string();
    let alert = text.split_once("received fatal alert: ").map_or("", |(_, alert)| alert);
    if text.contains("invalid peer certificate") {
        Some(
            "; the server needs a valid certificate for the host in the URL, and its authority or \
             the certificate itself must be among the system's roots or in `Builder::tls_roots`",
        )
    } else if ABOUT_THE_CLIENT.iter().any(|name| alert.starts_with(name)) {
        Some("; the server may want a client certificate that it trusts: `Builder::tls_identity`")
    } else if text.contains("peer is incompatible") || alert.starts_with("ProtocolVersion") {
        Some("; the store needs TLS 1.2 or 1.3")
    } else {
        None
    }
}

/// Whether `error` comes from such a failure, whatever its kind.
pub(crate) fn is_tls_refusal(error: &Error) -> bool {
    let mut causes = successors(error.source(), |&cause| cause.source());
    causes.any(|cause| cause.downcast_ref().and_then(tls_remedy).is_some())
}

/// Of the failures of several servers, one that the user can mend, or else the first.
///
/// A TLS refusal is final only if every server gave one, since any other may yet come back.
pub(crate) fn most_telling(failures: Vec<Error>) -> Error {
    let all_refuse = failures.iter().all(is_tls_refusal);
    let rank = |error: &Error| match error.kind() {
        _ if is_tls_refusal(error) => 1,
        ErrorKind::Unavailable => 2,
        _ => 0,
    };
    let telling = failures.into_iter().min_by_key(rank).expect("some server was asked");
    if all_refuse {
        Error::new(ErrorKind::Configuration, telling.message()).caused_by(telling)
    } else if is_tls_refusal(&telling) {
        Error::new(ErrorKind::Unavailable, telling.message())
    } else {
        telling
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the store is closed")
}

/// The error for a reply that no Redis server would give.
pub(crate) fn garbled(key: &Key, kind: ErrorKind) -> Error {
    Error::at(key, kind, "the server's reply has an unexpected shape")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_found_as_every_server_words_them() {
        for (text, reason) in [
            ("MOVED 3999 127.0.0.1:6381", Reason::Moved),
            (
                "ERR Error running script (call to f_1): @user_script:9: -READONLY You can't",
                Reason::Moved,
            ),
            ("OOM command not allowed when used memory > 'maxmemory'. script: 1", Reason::Full),
            (
                "NOPERM User app has no permissions to run the 'evalsha' command",
                Reason::ScriptingDenied,
            ),
            ("NOPERM No permissions to access a key", Reason::KeyDenied),
            ("ERR user_script:3: attempt to compare nil with TASK", Reason::Unknown),
        ] {
            assert_eq!(Rejection::parse(text).reason, reason, "{text}");
        }
    }

    #[test]
    fn a_quoted_key_is_abridged() {
        let text =
            "NOPERM User app has no permissions to access the 'login:9f86d081884c7d659a2f' key";
        assert!(Rejection::parse(text).describe().1.ends_with("the 'login:9f86d…' key"));
    }

    #[test]
    fn echoed_arguments_are_left_out() {
        let rejection =
            Rejection::parse("ERR unknown command 'HSET', with args beginning with: 'secret'");
        assert!(!rejection.describe().1.contains("secret"));
    }
}
