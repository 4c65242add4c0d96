//! The sentinels, who say which server is the primary.
//!
//! A primary that they have replaced can go on accepting writes, which are then lost. So they are
//! asked for each new connection, and regularly while the store is in use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cas_core::{Error, ErrorKind, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::node::{Authority, Node};
use crate::client::connection::{Connection, Dialer, Endpoint};
use crate::client::errors::{Rejection, cannot_connect, most_telling};
use crate::client::resp::{Commands, Reply};

/// A store in use asks this often, in the background.
const ASK_EVERY: Duration = Duration::from_millis(500);
/// A store that has been idle for longer asks before it goes on.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Sentinels that did not answer are not waited for again so soon, or every call would wait.
const EXCUSED_FOR: Duration = Duration::from_secs(30);

pub(super) struct Sentinels {
    service: String,
    sentinels: Vec<Node>,
    dialer: Arc<Dialer>,
    latest: Mutex<SentinelAnswer>,
}

/// What came of asking.
struct SentinelAnswer {
    asked: Instant,
    verdict: SentinelVerdict,
}

enum SentinelVerdict {
    Primary(String),
    FailingOver,
    Unanswered,
}

/// What one sentinel says.
struct Report {
    primary: Endpoint,
    /// Each failover raises it.
    epoch: u64,
    /// Whether it leads a failover, and has no new primary to name yet.
    is_failing_over: bool,
}

impl Sentinels {
    pub fn new(service: String, endpoints: Vec<Endpoint>, dialer: Arc<Dialer>) -> Self {
        let sentinels = endpoints.into_iter().map(|one| Node::new(one, &dialer)).collect();
        let latest = Mutex::new(SentinelAnswer {
            asked: Instant::now(),
            verdict: SentinelVerdict::Unanswered,
        });
        Self { service, sentinels, dialer, latest }
    }

    pub fn is_due(&self) -> bool {
        self.latest.lock().asked.elapsed() > ASK_EVERY
    }

    pub async fn primary(&self) -> Result<Endpoint> {
        self.primary_in(self.ask().await?)
    }

    pub fn close(&self) {
        self.dialer.close();
        self.sentinels.iter().for_each(Node::disconnect);
    }

    fn primary_in(&self, report: Report) -> Result<Endpoint> {
        if report.is_failing_over {
            let message = format!("the primary of `{}` is being replaced", self.service);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(report.primary)
    }

    /// The newest report, of which it takes note.
    async fn ask(&self) -> Result<Report> {
        let asked = Instant::now();
        let report = self.newest_report().await;
        let verdict = match &report {
            Ok(report) if report.is_failing_over => SentinelVerdict::FailingOver,
            Ok(report) => SentinelVerdict::Primary(report.primary.address.to_string()),
            Err(_) => SentinelVerdict::Unanswered,
        };
        let mut latest = self.latest.lock();
        if latest.asked <= asked {
            *latest = SentinelAnswer { asked, verdict };
        }
        report
    }

    /// Asks all at once, since any one may be slow or may have missed a failover. Once one has
    /// answered, a majority is awaited only briefly.
    async fn newest_report(&self) -> Result<Report> {
        let mut asking: FuturesUnordered<_> =
            self.sentinels.iter().map(|sentinel| self.report_of(sentinel)).collect();
        let (mut reports, mut failures, mut deadline) = (Vec::new(), Vec::new(), None);
        while reports.len() <= self.sentinels.len() / 2 {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, asking.next()).await.ok().flatten(),
                None => asking.next().await,
            };
            match next {
                Some(Ok(report)) => {
                    reports.push(report);
                    deadline.get_or_insert(Instant::now() + self.dialer.timeout / 4);
                }
                Some(Err(error)) => failures.push(error),
                None => break,
            }
        }
        let newest = reports.into_iter().max_by_key(|it| (it.epoch, !it.is_failing_over));
        newest.ok_or_else(|| most_telling(failures))
    }

    async fn report_of(&self, sentinel: &Node) -> Result<Report> {
        let mut commands = Commands::with_capacity(0);
        // The list has the epoch. But during a failover it names the old primary until every
        // replica has synced, whereas the second command names the new one once it is promoted.
        commands.begin("SENTINEL", 1).text("MASTERS");
        commands.begin("SENTINEL", 2).text("GET-MASTER-ADDR-BY-NAME").text(&self.service);
        let replies = sentinel.ask(commands).await?;
        if let Some(rejection) = Rejection::of(replies.first()) {
            return Err(rejection.of_setup(&format!("the sentinel {}", sentinel.address)));
        }
        let named = replies.iter().nth(1).and_then(Reply::list);
        let named = named.and_then(|mut address| address.next()?.str().zip(address.next()?.str()));
        let services = replies.first().list().into_iter().flatten().filter_map(Reply::pairs);
        let report = services.map(HashMap::from_iter).find_map(|facts: HashMap<&[u8], &[u8]>| {
            let fact = |name: &str| str::from_utf8(facts.get(name.as_bytes())?).ok();
            fact("name").filter(|name| *name == self.service)?;
            let listed = (fact("ip")?, fact("port")?);
            let (host, port) = named.unwrap_or(listed);
            let primary = sentinel.endpoint.announcing(host, port.parse().ok()?);
            let hosts = self.sentinels.iter().map(|sentinel| sentinel.endpoint.host());
            Some(Report {
                primary: hosts.fold(primary, Endpoint::also_called),
                epoch: fact("config-epoch").and_then(|it| it.parse().ok()).unwrap_or(0),
                is_failing_over: fact("flags")?.contains("failover_in_progress")
                    && (host, port) == listed,
            })
        });
        report.ok_or_else(|| {
            let message = format!("{}: service name not found: {}", sentinel.address, self.service);
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    /// A denied `ROLE` leaves the sentinels' word.
    async fn ensure_primary(&self, address: &str, connection: &Connection) -> Result<()> {
        let role = connection.send(Commands::bare("ROLE"), self.dialer.timeout).await;
        let role = role.map_err(|loss| cannot_connect(address, loss.cause))?;
        match role.first().list().and_then(|mut facts| facts.next()?.str()) {
            None | Some("master") => Ok(()),
            Some(_) => Err(deposed(address)),
        }
    }
}

#[async_trait]
impl Authority for Sentinels {
    fn vouches_for(&self, address: &str) -> bool {
        let SentinelAnswer { asked, verdict } = &*self.latest.lock();
        match verdict {
            SentinelVerdict::Primary(primary) => {
                primary == address && asked.elapsed() < TRUSTED_FOR
            }
            SentinelVerdict::FailingOver => false,
            SentinelVerdict::Unanswered => asked.elapsed() < EXCUSED_FOR,
        }
    }

    /// While no sentinel answers, open connections stay in use.
    async fn approve(&self, address: &str, new: Option<&Connection>) -> Result<()> {
        let report = match self.ask().await {
            Err(_) if new.is_none() => return Ok(()),
            report => report?,
        };
        if self.primary_in(report)?.address.to_string() != address {
            return Err(deposed(address));
        }
        match new {
            Some(connection) => self.ensure_primary(address, connection).await,
            None => Ok(()),
        }
    }
}

fn deposed(address: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("{address} is no longer the primary"))
}
