//! How an index comes to be trusted.
//!
//! A build *begins* by putting a token in the status, from when on no write can miss the index
//! unnoticed. Every entity is then indexed, and the build *finishes* if the token is still there. For a
//! type that has no entities, the first use does all that by itself.

use std::pin::pin;

use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::entry::{Entries, IndexEntry};
use super::indexes::{Indexes, Opening};
use super::lookup::Question;
use super::site::Site;
use super::status::Status;
use crate::backend::{
    Action, Commit, Expected, Operation, Score, Sought, Span, Step, Update, Write,
};
use crate::entity::codec::KeyKind;
use crate::model::{
    Error, ErrorKind, Key, Patch, Record, Result, SCOPE_PREFIX, Scope, Ttl, Version,
};
use crate::store::keys_from;

/// A build that has begun.
pub(crate) struct Build(Vec<Beginning>);

/// How a site was when a build began.
struct Beginning {
    site: Site,
    status: Status,
    /// Another process may have the token, and lack the entries that were written after it.
    process: Option<String>,
}

impl Build {
    /// Whether the indexes were all built already.
    pub fn is_needless(&self, indexes: &Indexes) -> bool {
        let mut ids = indexes.family.indexes.iter().map(|index| index.id);
        ids.all(|id| self.0.iter().all(|it| it.status.has_built(id)))
    }
}

impl Indexes {
    /// Lets entities be indexed, and builds the indexes if there is none yet.
    ///
    /// That takes a scan of the server, which may outlast any caller. So one task does it for all.
    pub async fn open(&self) -> Result<()> {
        let waiting = timeout(self.context.policy.deadline, self.await_opening());
        waiting.await.unwrap_or_else(|_| {
            let message = format!(
                "the deadline passed during the scan that finds out whether `{}` is a new type; it \
                 goes on, and `migrate` waits for it",
                self.family.name,
            );
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    pub async fn await_opening(&self) -> Result<()> {
        loop {
            // Without a result, the task has ended with its runtime.
            if let Ok(result) = self.opening().wait_for(Option::is_some).await {
                return result.clone().unwrap_or(Ok(()));
            }
        }
    }

    fn opening(&self) -> Opening {
        let mut opening = self.upkeep.opening.lock();
        let is_under_way = |it: &&Opening| it.has_changed().is_ok() && it.borrow().is_none();
        if let Some(under_way) = opening.as_ref().filter(is_under_way) {
            return under_way.clone();
        }
        let ((sender, result), indexes) = (watch::channel(None), self.for_upkeep());
        tokio::spawn(async move { sender.send_replace(Some(indexes.open_alone().await)) });
        opening.insert(result).clone()
    }

    async fn open_alone(&self) -> Result<()> {
        let sites = self.sites()?;
        let answers = self.ask(&Vec::from_iter(sites.iter().map(Question::status))).await?;
        // A writer that lacks an index must spoil each build of it first. If every refused query began
        // one that cannot finish, such writers would starve.
        if answers.iter().all(|it| it.status.is_open()) && !self.is_new(&sites).await? {
            return Ok(());
        }
        let build = self.begin_build().await?;
        if !build.is_needless(self) && self.is_new(&sites).await? {
            self.finish_build(&build).await?;
        }
        // Only now can anybody add an entity, so a rival that sees one will also see the indexes built.
        let open = |status: &Status, patch: &mut Patch| {
            if !status.is_open() {
                patch.set(Status::OPEN_FIELD, Status::OPEN.as_bytes());
            }
        };
        try_join_all(build.0.iter().map(|it| self.edit_status(&it.site, open))).await.map(drop)
    }

    /// Whether there is neither an entry nor an entity, in any scope.
    async fn is_new(&self, sites: &[Site]) -> Result<bool> {
        let first = Sought::Members { span: &Span::all(), limit: 1, descending: false };
        let questions =
            Vec::from_iter(sites.iter().map(|site| Question::entries(site, first.clone())));
        if self.ask(&questions).await?.iter().any(|answer| !answer.found[0].values.is_empty()) {
            return Ok(false);
        }
        let mut keys = pin!(self.keys_in_every_scope());
        while let Some((_, kind)) = keys.try_next().await? {
            if kind != KeyKind::Misplaced {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The keys that may be those of this type's entities.
    pub fn keys_in_every_scope(&self) -> impl Stream<Item = Result<(Key, KeyKind)>> + Send {
        let store = self.context.outermost();
        let keys = |start: &str| keys_from(store.clone(), &self.topic, self.family, start);
        keys(&(self.family.names_begin)()).chain(keys(&format!("{SCOPE_PREFIX}:")))
    }

    /// Joins the builds that are under way, and begins the others.
    pub async fn begin_build(&self) -> Result<Build> {
        let token = format!("{:016x}", rand::random::<u64>());
        let begin = |status: &Status, patch: &mut Patch| {
            if !status.is_intact {
                status.others_than(&[]).for_each(|field| patch.remove(field));
            }
            for field in self.family.indexes.iter().map(|index| Status::field(index.id)) {
                if !status.is_intact || status.record.get(&field).is_none() {
                    patch.set(field, token.as_bytes());
                }
            }
        };
        let begin = async |site: Site| {
            let process = self.process_of(&site).await?;
            Ok(Beginning { status: self.edit_status(&site, begin).await?, site, process })
        };
        let beginnings: Vec<_> = self.sites()?.into_iter().map(begin).collect();
        try_join_all(beginnings).await.map(Build)
    }

    async fn process_of(&self, site: &Site) -> Result<Option<String>> {
        let backend = &self.context.kernel.backend;
        self.begin("index")?.query(|| backend.process_of(&site.status)).await
    }

    /// Has the indexes trusted wherever nothing has spoilt `build`, and says whether they all are.
    pub async fn finish_build(&self, build: &Build) -> Result<bool> {
        let finish = async |Beginning { site, status: began, process }: &Beginning| {
            let is_same_process = self.process_of(site).await? == *process;
            let finish = |status: &Status, patch: &mut Patch| {
                for index in self.family.indexes.iter().filter(|it| !status.has_built(it.id)) {
                    let field = Status::field(index.id);
                    if is_same_process
                        && status.is_intact
                        && status.record.get(&field) == began.record.get(&field)
                    {
                        patch.set(field, Status::BUILT.as_bytes());
                    }
                }
            };
            let status = self.edit_status(site, finish).await?;
            Ok(self.family.indexes.iter().all(|index| status.has_built(index.id)))
        };
        let finishing: Vec<_> = build.0.iter().map(finish).collect();
        Ok(try_join_all(finishing).await?.into_iter().all(|is_built| is_built))
    }

    /// Whether a type that has no index now had one before.
    pub async fn had_any(&self) -> Result<bool> {
        let Ok(sites) = self.sites() else { return Ok(false) };
        let statuses: Vec<Key> = sites.into_iter().map(|site| site.status).collect();
        Ok(self.read(&statuses).await?.iter().any(|status| !status.is_absent()))
    }

    /// Removes the statuses and their sentinels, which are the last of indexes that have no entries.
    pub async fn forget(&self) -> Result<()> {
        let sites = self.sites()?;
        try_join_all(sites.iter().map(|site| self.write_status(site, |_| Action::Delete))).await?;
        Ok(())
    }

    /// Applies the patch that `edit` makes of the status, and gives the status as that leaves it.
    async fn edit_status(
        &self,
        site: &Site,
        edit: impl Fn(&Status, &mut Patch) + Sync,
    ) -> Result<Status> {
        let update = |status: &Status| {
            let mut patch = Patch::default();
            edit(status, &mut patch);
            let number = status.record.version().map_or(0, |version| version.number());
            let record = status.record.written(&patch, Version::fresh(number.wrapping_add(1)));
            match patch.changes().len() {
                0 => Action::Keep,
                _ => Action::Update(Update { record, replace: false, ttl: Ttl::Keep }),
            }
        };
        self.write_status(site, update).await
    }

    async fn write_status(
        &self,
        site: &Site,
        decide: impl Fn(&Status) -> Action + Sync,
    ) -> Result<Status> {
        let call = self.begin("index")?;
        let write = || async {
            let status = self.ask_once(&[Question::status(site)]).await?.remove(0).status;
            let action = decide(&status);
            let Some(record) = action.result().cloned() else { return Ok(status) };
            let (writes, is_intact) = sentinel_writes(site, &status, &record);
            let expected = Expected { record: status.record, scope: Scope::WHOLE };
            let step = Step::new(site.status.clone(), expected, action);
            let commit = Commit { writes, ..Commit::new([step], call.info.deadline) };
            match self.context.commit_upkeep(vec![commit]).await.remove(0).1?.is_applied() {
                true => Ok(Status { record, is_intact }),
                false => Err(Error::at(&site.status, ErrorKind::Unavailable, "kept changing")),
            }
        };
        call.query(write).await
    }
}

/// What becomes of the sentinels when `status` is changed to `after`, and whether they are there then.
/// Sentinels that were lost come back only with a change that trusts no index.
fn sentinel_writes(site: &Site, status: &Status, after: &Record) -> (Vec<Write>, bool) {
    let is_old = |field: &[u8]| status.record.get(field) == after.get(field);
    let (member, field) = (IndexEntry::SENTINEL.0.into(), site.owner_of(&site.status).into());
    let [in_entries, in_owners] = if after.is_absent() {
        [Operation::RemoveMember(member), Operation::RemoveField(field)]
    } else if status.is_intact || status.others_than(&[]).any(is_old) {
        return (Vec::new(), status.is_intact);
    } else {
        let value = Entries::from_iter([IndexEntry::SENTINEL]).as_bytes().into();
        [Operation::AddMember { member, score: Score::Zero }, Operation::SetField { field, value }]
    };
    let writes = vec![
        Write { key: site.entries.clone(), operation: in_entries },
        Write { key: site.owners.clone(), operation: in_owners },
    ];
    (writes, !after.is_absent())
}
