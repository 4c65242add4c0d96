//! Adding a message to a commit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Delayed, Outbox};
use crate::backend::{Operation, Score, Write};
use crate::entity::codec::{self, MESSAGE_FIELD};
use crate::kernel::Extras;
use crate::model::{EntryFields, Error, ErrorKind, Key, Result};
use crate::store::{Attachment, Change, Context, Transaction};

const LONGEST_DELAY: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// A message that has been encoded.
struct Message {
    /// The name of its stream, which is in no namespace yet.
    name: Key,
    /// One field, which holds the body.
    fields: Arc<EntryFields>,
    delay: Duration,
}

impl<T> Change<T> {
    /// Appends `message` to `outbox` if, and only if, this change is committed.
    pub fn publish<M: Serialize + DeserializeOwned>(self, outbox: &Outbox<M>, message: &M) -> Self {
        self.publish_after(Duration::ZERO, outbox, message)
    }

    /// Like [`publish`](Self::publish), but the message is delivered only once `delay` has passed since
    /// the commit, by the server's clock. A delay can be up to 100 years.
    ///
    /// It waits on the server, whatever restarts meanwhile. Any running [`Consumer`](crate::Consumer)
    /// of the outbox then moves it to the stream, for every group.
    pub fn publish_after<M: Serialize + DeserializeOwned>(
        self,
        delay: Duration,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Self {
        self.attach(|| Message::encode(outbox, message, delay, codec::largest_limit()))
    }
}

impl Transaction {
    /// Appends `message` to `outbox` if, and only if, this attempt is committed.
    pub fn publish<M: Serialize + DeserializeOwned>(
        &self,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        self.publish_after(Duration::ZERO, outbox, message)
    }

    /// Like [`publish`](Self::publish), for a message that is
    /// [delivered after `delay`](Change::publish_after).
    pub fn publish_after<M: Serialize + DeserializeOwned>(
        &self,
        delay: Duration,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        let limit = self.0.context().settings().max_entity_size;
        self.0
            .noting(Message::encode(outbox, message, delay, limit).and_then(|it| self.0.attach(it)))
    }
}

impl Message {
    /// Gives up on a message that is well over `limit` bytes.
    fn encode<M: Serialize + DeserializeOwned>(
        outbox: &Outbox<M>,
        message: &M,
        delay: Duration,
        limit: usize,
    ) -> Result<Arc<dyn Attachment>> {
        let name = Key::from(&*outbox.stream());
        let fields = vec![(MESSAGE_FIELD.into(), codec::encode_message(&name, message, limit)?)];
        Ok(Arc::new(Self { name, fields: Arc::new(fields), delay }))
    }

    fn body(&self) -> &[u8] {
        &self.fields[0].1
    }
}

impl Attachment for Message {
    fn size(&self) -> usize {
        self.body().len()
    }

    fn key(&self, context: &Context) -> Result<Key> {
        let (stream, limit) =
            (context.stream_of(self.name.as_str())?, context.settings().max_entity_size);
        let problem = if self.size() > limit {
            format!("a message is over the `max_entity_size` of {limit} bytes")
        } else if self.delay > LONGEST_DELAY {
            "a message cannot be delayed by more than 100 years".into()
        } else {
            return Ok(stream);
        };
        Err(Error::at(&stream, ErrorKind::InvalidInput, problem))
    }

    fn add_to(&self, context: &Context, stream: Key, extras: &mut Extras) {
        extras.writes.push(if self.delay.is_zero() {
            context.trim_later(&stream, self.size());
            let operation = Operation::Append { fields: Arc::clone(&self.fields), is_moved: false };
            Write { key: stream, operation }
        } else {
            let score = Score::After { delay: self.delay, bell: Some(context.bell_of(&stream)) };
            let operation = Operation::AddMember { member: Delayed::new(self.body()).0, score };
            Write { key: context.schedule_of(&stream), operation }
        });
    }
}

/// Its body stays out of logs.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("outbox", &self.name).finish_non_exhaustive()
    }
}
