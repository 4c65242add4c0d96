//! The segments of a key that are the library's own: those of helper keys, scopes and requests.

use super::escaped;
use crate::entity::codec::MAX_KEY_LEN;
use crate::model::{Error, ErrorKind, HELPER_PREFIX, Namespace, Result, SCOPE_PREFIX};

/// Whether `name`, a key without its namespace, is among the helper keys or within a scope.
pub(crate) fn is_reserved_key(name: &str) -> bool {
    matches!(name.split(':').next(), Some(HELPER_PREFIX | SCOPE_PREFIX))
}

/// The `_scope:<name>:` segments that `text` begins with.
pub(crate) fn leading_scopes(text: &str) -> &str {
    let mut rest = text;
    while let Some(named) = rest.strip_prefix(SCOPE_PREFIX).and_then(|it| it.strip_prefix(':'))
        && let Some((_, after)) = named.split_once(':')
    {
        rest = after;
    }
    &text[..text.len() - rest.len()]
}

/// The namespace of the scope called `name`. Escaping keeps the name to one segment.
pub(crate) fn scope_namespace(parent: &Namespace, name: &str) -> Result<Namespace> {
    let namespace =
        escaped::escape_text(name).map(|name| parent.within(&format!("{SCOPE_PREFIX}:{name}:")));
    namespace.filter(|it| !name.is_empty() && it.untagged().len() < MAX_KEY_LEN).ok_or_else(|| {
        let message = format!(
            "the name of a scope cannot be empty, and must leave room in a key of {MAX_KEY_LEN} bytes"
        );
        Error::new(ErrorKind::InvalidInput, message)
    })
}

/// The name of the scope that `name`, a key without its namespace, is in or within.
pub(crate) fn outermost_scope(name: &str) -> Option<String> {
    let (segment, _) = name.strip_prefix(SCOPE_PREFIX)?.strip_prefix(':')?.split_once(':')?;
    let scope = String::from_utf8(escaped::unescape(segment).to_vec()).ok()?;
    // Another client's key may be in no scope that a name leads to.
    (!scope.is_empty() && escaped::escape_text(&scope)? == segment).then_some(scope)
}

/// A request key as one segment of a key.
pub(crate) fn request_segment(request_key: &str) -> Result<String> {
    escaped::escape_text(request_key).filter(|it| !it.is_empty()).ok_or_else(|| {
        let message =
            format!("a request key cannot be empty, or over {MAX_KEY_LEN} bytes once escaped");
        Error::new(ErrorKind::InvalidInput, message)
    })
}
