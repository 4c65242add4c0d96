//! The server's time.

use crate::client::resp::Reply;

/// A time in milliseconds that no server will see. Where `TIME` is denied, the clock is read off a
/// key that expires then.
pub(crate) const FAR_FUTURE: i64 = 1 << 45;

/// The milliseconds in a reply to `TIME`, whose parts some servers give as integers.
pub(crate) fn millis_in(time: Reply<'_>) -> Option<u64> {
    let mut parts = time.list()?.map(Reply::count);
    let (seconds, micros) = (parts.next()??, parts.next()??);
    let millis = seconds.checked_mul(1000)?.checked_add(micros / 1000)?;
    (millis < FAR_FUTURE as u64).then_some(millis)
}
