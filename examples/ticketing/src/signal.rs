//! Being asked to stop.

use anyhow::Result;
use tokio_util::sync::CancellationToken;

/// A token that is cancelled once the process is asked to stop.
pub fn stopping() -> Result<CancellationToken> {
    let (signal, stopping) = (stop_signal()?, CancellationToken::new());
    let trigger = stopping.clone();
    tokio::spawn(async move {
        signal.await;
        println!("Finishing the work under way.");
        trigger.cancel();
    });
    Ok(stopping)
}

/// Listens, from this call on, for Ctrl-C and for the `SIGTERM` of a supervisor.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Listens, from this call on, for Ctrl-C.
#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = Option<()>>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await })
}
