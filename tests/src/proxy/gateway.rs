//! Several servers behind one address.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::DropGuard;

use super::request::Assembler;
use super::resp::{self, Frames};
use super::{Command, Request, spawn_runtime};
use crate::Server;

const CROSS_SLOT: &str = "-CROSSSLOT Keys in request don't hash to the same slot\r\n";

/// What a [`Gateway`] does with a request that has several keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// It goes to the shard of its first key, as with Envoy.
    ByFirstKey,
    /// It is refused unless they share a slot, as with Redis Enterprise.
    EnforcingSlots,
    /// The same, with the last pair of braces in a key as its hash tag. That is what the regular
    /// expression of Redis Enterprise's standard hashing policy matches.
    EnforcingLastBraces,
    /// The same, with all from the first `{` to the last `}`, as that policy is also described.
    EnforcingOutermostBraces,
}

impl Routing {
    fn slot_of(self, key: &[u8]) -> usize {
        let key = String::from_utf8_lossy(key);
        let tag = match self {
            Self::ByFirstKey | Self::EnforcingSlots => {
                key.split_once('{').and_then(|(_, rest)| rest.split('}').next())
            }
            Self::EnforcingLastBraces => {
                key.rsplit_once('}').and_then(|(rest, _)| Some(rest.rsplit_once('{')?.1))
            }
            Self::EnforcingOutermostBraces => {
                key.rsplit_once('}').and_then(|(rest, _)| Some(rest.split_once('{')?.1))
            }
        };
        let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(&key);
        usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes())) % 16_384
    }
}

/// Looks like one server, and spreads keys over several by their slots.
#[derive(Debug)]
pub struct Gateway {
    address: SocketAddr,
    shards: Arc<Mutex<Vec<SocketAddr>>>,
    _stop: DropGuard,
}

impl Gateway {
    /// Starts a gateway in front of `shards`, which must need no password.
    pub fn start(shards: &[Server], routing: Routing) -> Self {
        Self::with_script_prelude(shards, routing, "")
    }

    /// The same, but every script begins with `prelude`. By defining its own `redis`, that can
    /// imitate how another server runs a script's commands.
    pub fn with_script_prelude(shards: &[Server], routing: Routing, prelude: &'static str) -> Self {
        let shards = Arc::new(Mutex::new(shards.iter().map(Server::address).collect()));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("cannot listen");
        listener.set_nonblocking(true).expect("cannot listen");
        let (runtime, stop) = spawn_runtime();
        let address = listener.local_addr().expect("the listener has an address");
        let gateway = Self { address, shards: Arc::clone(&shards), _stop: stop };
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).expect("cannot listen");
            while let Ok((client, _)) = listener.accept().await {
                let shards = Arc::clone(&shards);
                let session = Session { shards, routing, prelude, open: Vec::new() };
                tokio::spawn(session.serve(client));
            }
        });
        gateway
    }

    /// `redis://127.0.0.1:port`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The address that the gateway listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Which of `count` shards a gateway keeps `key` on.
    pub fn shard_of(key: &str, count: usize) -> usize {
        Routing::EnforcingSlots.slot_of(key.as_bytes()) % count
    }

    /// Puts `server` in the place of a shard. Clients keep their connections, and notice nothing.
    pub fn replace(&self, shard: usize, server: &Server) {
        self.shards.lock()[shard] = server.address();
    }
}

/// One client, with its own connections to the shards.
struct Session {
    shards: Arc<Mutex<Vec<SocketAddr>>>,
    routing: Routing,
    prelude: &'static str,
    open: Vec<(SocketAddr, Frames<OwnedReadHalf>, OwnedWriteHalf)>,
}

impl Session {
    async fn serve(mut self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (requests, mut client) = client.into_split();
        let (mut frames, mut assembler) = (Frames::new(requests), Assembler::default());
        loop {
            if let Some(request) = assembler.push(frames.next().await?) {
                let request = with_prelude(&request, self.prelude);
                client.write_all(&self.answer(&request).await?.concat()).await?;
            }
        }
    }

    async fn answer(&mut self, request: &Request) -> io::Result<Vec<Bytes>> {
        let keys = request.commands().iter().flat_map(keys);
        let slots: Vec<_> = keys.map(|key| self.routing.slot_of(key)).collect();
        let count = self.shards.lock().len();
        match slots.first() {
            Some(first)
                if self.routing != Routing::ByFirstKey && slots.iter().any(|it| it != first) =>
            {
                Ok(vec![CROSS_SLOT.into(); request.commands().len()])
            }
            Some(first) => self.forward(first % count, request).await,
            None if request.name() == "SCAN" => self.scan(&request.commands()[0], count).await,
            // Such as `DISCARD`, which must end the watches on every shard.
            None => {
                for shard in 1..count {
                    self.forward(shard, request).await?;
                }
                self.forward(0, request).await
            }
        }
    }

    /// Walks the shards in turn. A cursor is the shard's own, times their count, plus the shard.
    async fn scan(&mut self, scan: &Command, count: usize) -> io::Result<Vec<Bytes>> {
        let cursor = scan.args().next().map_or(0, number);
        let (position, shard) = (cursor / count, cursor % count);
        let mut own = redis::cmd("SCAN");
        scan.args().skip(1).fold(own.arg(position), |own, arg| own.arg(arg));
        let own = Assembler::default().push(own.get_packed_command().into()).expect("it is whole");
        let reply = self.forward(shard, &own).await?.remove(0);
        let mut strings = resp::strings(&reply);
        let cursor = match strings.next().map_or(0, number) {
            0 => (shard + 1) % count,
            position => position * count + shard,
        };
        let bulk =
            |text: &[u8]| [format!("${}\r\n", text.len()).as_bytes(), text, b"\r\n"].concat();
        let keys: Vec<_> = strings.map(bulk).collect();
        let list = format!("*{}\r\n", keys.len()).into();
        let parts = [b"*2\r\n".into(), bulk(cursor.to_string().as_bytes()), list, keys.concat()];
        Ok(parts.map(Bytes::from).into())
    }

    async fn forward(&mut self, shard: usize, request: &Request) -> io::Result<Vec<Bytes>> {
        let address = self.shards.lock()[shard];
        let place = self.open.iter().position(|(known, ..)| *known == address);
        let place = place.unwrap_or(self.open.len());
        if place == self.open.len() {
            let server = TcpStream::connect(address).await?;
            server.set_nodelay(true)?;
            let (replies, server) = server.into_split();
            self.open.push((address, Frames::new(replies), server));
        }
        let (_, frames, server) = &mut self.open[place];
        request.write_to(server).await?;
        let mut replies = Vec::new();
        for _ in request.commands() {
            replies.push(frames.next().await?);
        }
        Ok(replies)
    }
}

fn keys(command: &Command) -> Vec<&[u8]> {
    let mut args = command.args();
    match command.name() {
        "HELLO" | "INFO" | "SCAN" | "SELECT" | "WAIT" => Vec::new(),
        "EVAL" | "EVALSHA" => {
            let count = args.nth(1).map_or(0, number);
            args.take(count).collect()
        }
        "WATCH" => args.collect(),
        _ => args.take(1).collect(),
    }
}

/// `request`, with `prelude` before the text of each script.
fn with_prelude(request: &Request, prelude: &str) -> Request {
    let mut assembler = Assembler::default();
    let rewritten = request.commands().iter().find_map(|command| {
        let mut words: Vec<Vec<u8>> = command.args().map(Vec::from).collect();
        match command.name() {
            "EVAL" => drop(words[0].splice(..0, prelude.bytes())),
            // The server may have the script as it was.
            "EVALSHA" if !prelude.is_empty() => words[0].fill(b'0'),
            _ => {}
        }
        let mut command = redis::cmd(command.name());
        words.iter().for_each(|word| _ = command.arg(word));
        assembler.push(command.get_packed_command().into())
    });
    rewritten.expect("the request is whole")
}

fn number(digits: &[u8]) -> usize {
    String::from_utf8_lossy(digits).parse().expect("the argument is a number")
}
