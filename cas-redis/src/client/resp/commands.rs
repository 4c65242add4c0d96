//! A pipeline, written straight into the bytes that are sent.

use bytes::Bytes;
use redis::{Cmd, Pipeline};

use super::{Decoder, Reply, Wanted};

/// What `redis::Pipeline` would pack, without its two allocations for each command.
pub(crate) struct Commands {
    pub(in crate::client) bytes: Vec<u8>,
    pub(in crate::client) wanted: Wanted,
}

impl Commands {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), wanted: Wanted::all(0) }
    }

    /// One command without arguments.
    pub fn bare(name: &str) -> Self {
        let mut bare = Self::with_capacity(0);
        bare.begin(name, 0);
        bare
    }

    /// Has the connection close once the replies so far have this many bytes, and give only those.
    pub fn enough_at(mut self, bytes: usize) -> Self {
        self.wanted.enough = bytes;
        self
    }

    /// Has the connection fail as soon as one reply is sure to be larger than this.
    pub fn at_most(mut self, bytes: usize) -> Self {
        self.wanted.largest = bytes;
        self
    }

    /// Begins a command. The caller adds exactly `arguments` more.
    #[inline]
    pub fn begin(&mut self, name: &str, arguments: usize) -> &mut Self {
        self.wanted.replies += 1;
        self.announce(b'*', 1 + arguments);
        self.text(name)
    }

    #[inline]
    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.announce(b'$', text.as_ref().len());
        self.bytes.extend_from_slice(text.as_ref());
        self.bytes.extend(*b"\r\n");
        self
    }

    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    #[inline]
    fn announce(&mut self, kind: u8, length: usize) {
        self.bytes.push(kind);
        itoa::Buffer::new().format(length).bytes().for_each(|digit| self.bytes.push(digit));
        self.bytes.extend(*b"\r\n");
    }

    /// For a connection of redis-rs, which takes no bytes. A command is spelt like a list in a reply.
    pub fn into_pipeline(self) -> Pipeline {
        let wanted = Wanted::all(self.wanted.replies);
        let commands = Decoder::default().decode(&mut Bytes::from(self.bytes).into(), wanted);
        let commands = commands.ok().flatten().expect("every command has its arguments");
        let mut pipeline = Pipeline::with_capacity(wanted.replies);
        for words in commands.iter().filter_map(Reply::list) {
            pipeline.add_command(Cmd::new());
            words.filter_map(Reply::text).for_each(|word| _ = pipeline.arg(word));
        }
        pipeline
    }
}

/// For the commands that are too few for their cost to matter.
impl From<&Pipeline> for Commands {
    fn from(pipeline: &Pipeline) -> Self {
        Self { bytes: pipeline.get_packed_pipeline(), wanted: Wanted::all(pipeline.len()) }
    }
}
