//! Adding a message to a commit.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Delayed, Outbox};
use crate::backend::{Operation, Score, Write};
use crate::entity::codec::{self, MESSAGE_FIELD};
use crate::entity::{self, Versioned};
use crate::kernel::Extras;
use crate::model::{EntryFields, Error, ErrorKind, Key, Result, unix_millis};
use crate::store::{Attachment, Change, Context, Transaction};

const LONGEST_DELAY: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// A message that has been encoded.
struct Message {
    /// The name of its stream, which is in no namespace yet.
    name: Key,
    /// One field, which holds the body.
    fields: Arc<EntryFields>,
    due: Due,
}

/// When a message is to be delivered.
#[derive(Clone, Copy)]
enum Due {
    After(Duration),
    At(SystemTime),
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
        self.attach(|| Message::encode(outbox, message, Due::After(delay), codec::largest_limit()))
    }

    /// Like [`publish_after`](Self::publish_after), for a `time` on the server's clock. One that has passed
    /// is due at once. Messages for the same millisecond are delivered in the order of their commits.
    pub fn publish_at<M: Serialize + DeserializeOwned>(
        self,
        time: SystemTime,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Self {
        self.attach(|| Message::encode(outbox, message, Due::At(time), codec::largest_limit()))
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
        self.publish_when(Due::After(delay), outbox, message)
    }

    /// Like [`publish`](Self::publish), for a message that is [delivered at `time`](Change::publish_at).
    pub fn publish_at<M: Serialize + DeserializeOwned>(
        &self,
        time: SystemTime,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        self.publish_when(Due::At(time), outbox, message)
    }

    fn publish_when<M: Serialize + DeserializeOwned>(
        &self,
        due: Due,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        let limit = self.0.context().settings().max_entity_size;
        self.0.noting(Message::encode(outbox, message, due, limit).and_then(|it| self.0.attach(it)))
    }
}

impl<T: Versioned> entity::Write<'_, T> {
    /// Appends `message` to `outbox` if, and only if, this change is committed.
    pub fn publish<M: Serialize + DeserializeOwned>(
        &mut self,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        self.publish_after(Duration::ZERO, outbox, message)
    }

    /// Like [`publish`](Self::publish), for a message that is
    /// [delivered after `delay`](Change::publish_after).
    pub fn publish_after<M: Serialize + DeserializeOwned>(
        &mut self,
        delay: Duration,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        let due = Due::After(delay);
        self.attach(|it| Message::encode(outbox, message, due, it.settings().max_entity_size))
    }

    /// Like [`publish`](Self::publish), for a message that is [delivered at `time`](Change::publish_at).
    pub fn publish_at<M: Serialize + DeserializeOwned>(
        &mut self,
        time: SystemTime,
        outbox: &Outbox<M>,
        message: &M,
    ) -> Result<()> {
        let due = Due::At(time);
        self.attach(|it| Message::encode(outbox, message, due, it.settings().max_entity_size))
    }
}

impl Due {
    fn delay(self) -> Duration {
        match self {
            Self::After(delay) => delay,
            Self::At(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        }
    }
}

impl Message {
    /// Gives up on a message that is well over `limit` bytes.
    fn encode<M: Serialize + DeserializeOwned>(
        outbox: &Outbox<M>,
        message: &M,
        due: Due,
        limit: usize,
    ) -> Result<Arc<dyn Attachment>> {
        let name = Key::from(&*outbox.stream());
        let fields = vec![(MESSAGE_FIELD.into(), codec::encode_message(&name, message, limit)?)];
        Ok(Arc::new(Self { name, fields: Arc::new(fields), due }))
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
        } else if self.due.delay() > LONGEST_DELAY {
            "a message cannot be delayed by more than 100 years".into()
        } else {
            return Ok(stream);
        };
        Err(Error::at(&stream, ErrorKind::InvalidInput, problem))
    }

    fn add_to(&self, context: &Context, stream: Key, extras: &mut Extras) {
        let (Delayed(member), score) = match self.due {
            Due::After(Duration::ZERO) => {
                context.trim_later(&stream, self.size());
                let fields = Arc::clone(&self.fields);
                let operation = Operation::Append { fields, is_moved: false };
                return extras.writes.push(Write { key: stream, operation });
            }
            Due::After(delay) => {
                let bell = Some(context.bell_of(&stream));
                (Delayed::new(self.body()), Score::After { delay, bell })
            }
            Due::At(time) => {
                let (millis, bell) = (unix_millis(time), context.bell_of(&stream));
                (Delayed::unranked(self.body()), Score::At { millis, bell })
            }
        };
        let operation = Operation::AddMember { member, score };
        extras.writes.push(Write { key: context.schedule_of(&stream), operation });
    }
}

/// Its body stays out of logs.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("outbox", &self.name).finish_non_exhaustive()
    }
}
