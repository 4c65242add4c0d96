//! Runs the program of release 0.2.0, and looks at what it and today's code have stored.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use cas_core::StoreHandle;
use cas_tests::Server;
use futures_util::TryStreamExt;

use super::shop::{Site, Tally};
use crate::redis_store::rig::{Mode, keys};

/// The program in `tests/released/0.2.0`. It ends when its input is closed.
pub struct Released(Child, BufReader<ChildStdout>);

impl Released {
    /// Returns once the program has connected.
    pub fn start(url: &str, mode: Mode, site: Site) -> Self {
        let program = std::env::var("CAS_TEST_RELEASED").expect("`tests/run` builds release 0.2.0");
        let mut command = Command::new(program);
        command.args([url, &format!("{mode:?}"), &format!("{site:?}")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut released = Self(child, output);
        assert_eq!(released.answer(), "ready");
        released
    }

    pub fn send(&mut self, request: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{request}").unwrap();
    }

    pub fn answer(&mut self) -> String {
        self.1.by_ref().lines().next().expect("the program is running").unwrap()
    }

    pub fn ask(&mut self, request: &str) -> String {
        self.send(request);
        self.answer()
    }

    /// Makes a request that has no result, and must succeed.
    #[track_caller]
    pub fn run(&mut self, request: &str) {
        assert_eq!(self.ask(request), "ok", "{request}");
    }
}

impl Drop for Released {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// A new server, with release 0.2.0 and today's store on the same keys. The release connects first.
pub async fn beside_released(mode: Mode, site: Site) -> (Server, Released, StoreHandle) {
    // A test that fails shows this, and so names the site at which it failed.
    println!("at {site:?}");
    let server = Server::start().await;
    let old = Released::start(&server.url(), mode, site);
    let store = site.connect(mode.builder(&server.url())).await.unwrap();
    (server, old, store)
}

/// The count of each tally, by its id.
pub async fn tallies(store: &StoreHandle) -> BTreeMap<u64, i64> {
    let tallies = store.repository::<Tally>().scan();
    tallies.map_ok(|it| (it.value.id, it.value.count)).try_collect().await.unwrap()
}

/// The entries of all indexes. Queries and migrations mend these silently, so tests compare them.
pub async fn index_entries(server: &Server) -> Vec<Vec<u8>> {
    let mut entries = Vec::new();
    for key in keys(server, "*_cas:entries:*").await {
        entries.extend(server.query::<Vec<Vec<u8>>>(&["ZRANGE", &key, "0", "-1"]).await);
    }
    assert!(!entries.is_empty());
    entries
}
