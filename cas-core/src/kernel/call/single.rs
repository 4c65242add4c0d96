//! Views for a call on one key, whose read set is held inline.

use tokio::time::Instant;

use super::{Call, Pinned, Standing};
use crate::kernel::{Guess, KeyId, Keys, Obstacle, View};
use crate::model::Result;

impl Call<'_> {
    /// The id of the call's own key.
    #[inline]
    pub fn pin(&mut self, keys: &mut Keys, guess: Guess) -> KeyId {
        if self.pinned.is_empty() {
            let id = keys.pin(&self.key, self.client.replicas, guess);
            // An attempt that counts against a limit must not be lost to a write from before the call.
            let is_limited = self.client.policy.max_attempts < u32::MAX;
            if is_limited && keys.merger.pins(id) > 1 && keys.merger.is_quiet(id) {
                keys.merger.doubt(id);
            }
            self.pinned.push(Pinned { is_contended: true, ..Pinned::new(id) });
        }
        self.pinned[0].id
    }

    /// A view of the call's own key, when it was had, and whether the call has queued for the key.
    #[inline]
    pub async fn view(
        &mut self,
        guess: Guess,
        try_view: impl Fn(&Self, &mut Keys, KeyId, Instant) -> Result<View, Obstacle>,
    ) -> Result<(View, Instant, bool)> {
        let is_first = self.progress.standing == Standing::Open;
        let mut now = if is_first { self.info.started } else { Instant::now() };
        let (key, first) = self.client.kernel.while_open(|state| {
            let key = self.pin(&mut state.keys, guess);
            (key, try_view(self, &mut state.keys, key, now))
        })?;
        let (view, has_queued) = match first {
            Ok(view) => (view, false),
            Err(obstacle) => {
                let try_again = |keys: &mut Keys| {
                    now = Instant::now();
                    try_view(self, keys, key, now)
                };
                let (view, taken) =
                    Box::pin(self.caller().view_after(obstacle, key, try_again)).await?;
                self.progress.renews |= taken.renews;
                (view, taken.has_lock)
            }
        };
        Ok((view, now, has_queued || !is_first))
    }
}
