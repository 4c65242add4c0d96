//! Waiting for a condition, with a limit that turns a hang into a failure.

use std::time::Duration;

/// Long enough that only a hang reaches it, even on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Repeats `check` until it holds, and panics with `what` if that takes a minute.
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut check: impl FnMut() -> F) {
    until_some(what, || {
        let holds = check();
        async { holds.await.then_some(()) }
    })
    .await;
}

/// Repeats `attempt` until it gives a value.
pub(crate) async fn until_some<T, F>(what: &str, mut attempt: impl FnMut() -> F) -> T
where
    F: Future<Output = Option<T>>,
{
    patiently(what, async {
        loop {
            match attempt().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}

/// Awaits `future` for at most [`PATIENCE`].
pub(crate) async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
