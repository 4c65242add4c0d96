//! Making one call of each kind, and noting what it claims.

use std::time::Duration;

use cas_core::{
    Change, Error, ErrorKind, Result, StoreHandle, Stored, Transaction, Version, Versioned,
};
use fastrand::Rng;
use parking_lot::Mutex;

use super::Outsider;
use super::round::{Cell, Round};
use crate::history::{CELLS, Claim, Kind, Step};

/// Values are drawn from so many that no two in a round are the same.
const VALUES: i64 = 1 << 40;

/// Why a closure that can refuse did not commit.
enum Stop {
    Refused,
    Store(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

/// One call. Its claim is kept up to date, so that it is right whenever the call is dropped.
pub struct Caller<'a> {
    store: &'a StoreHandle,
    outsider: &'a dyn Outsider,
    round: &'a Round,
    place: usize,
    rng: Mutex<Rng>,
    claim: Mutex<Claim>,
}

impl<'a> Caller<'a> {
    pub fn new(
        store: &'a StoreHandle,
        outsider: &'a dyn Outsider,
        round: &'a Round,
        mut rng: Rng,
    ) -> Self {
        // Low places are hotter, so that calls of one store often meet on a key.
        let place = rng.usize(..CELLS).min(rng.usize(..CELLS));
        Self { store, outsider, round, place, rng: Mutex::new(rng), claim: Mutex::default() }
    }

    pub fn into_claim(self) -> Claim {
        self.claim.into_inner()
    }

    /// Makes the call. A refusal is an answer, and so is no error here.
    pub async fn call(&self, kind: Kind) -> Result<()> {
        let unused = || "1-0000000000000000".parse().expect("this is a version");
        let version = self.round.likely_version(self.place).unwrap_or_else(unused);
        // A third of these would take a cell below zero.
        let amount = self.value() * 3 / 2 - VALUES;
        let error = match self.request(kind, version, amount).await {
            Ok(stored) => {
                let steps = stored.iter().flat_map(|stored| found(self.place, stored));
                self.claim.lock().steps.extend(steps);
                return Ok(());
            }
            Err(Stop::Refused) => return Ok(()),
            Err(Stop::Store(error)) => error,
        };
        self.claim([match (error.kind(), kind) {
            (ErrorKind::NotFound, _) => Step::Absent,
            (ErrorKind::AlreadyExists, Kind::Create) => Step::Present,
            (ErrorKind::Conflict, Kind::CompareAndSwap | Kind::DeleteIf) => Step::NotAt(version),
            (ErrorKind::OutOfBounds, Kind::Increment) => Step::Below(-amount),
            _ => return Err(error),
        }]);
        Ok(())
    }

    /// Reads every cell.
    pub async fn audit(&self) -> Result<()> {
        let ids: Vec<_> = (0..CELLS).map(|place| self.round.id(place)).collect();
        let cells = self.store.repository::<Cell>().get_many(&ids).await;
        for (place, cell) in cells.into_iter().enumerate() {
            self.claim.lock().steps.extend(seen(place, cell?));
        }
        Ok(())
    }

    /// Gives the cell as the call left it, if the call tells.
    async fn request(
        &self,
        kind: Kind,
        version: Version,
        amount: i64,
    ) -> Result<Option<Stored<i64>>, Stop> {
        let cells = self.store.repository::<Cell>();
        let id = &self.round.id(self.place);
        let stored = match kind {
            Kind::Get => {
                let cell = cells.get(id).await?;
                self.claim(cell.is_none().then_some(Step::Absent));
                cell
            }
            Kind::Create => Some(cells.create(self.write(Some(Step::Absent))).await?),
            Kind::Put => Some(cells.put(self.write(None)).await?),
            Kind::Update => Some(cells.update_with(id, |old| self.replace(&old)).await?),
            Kind::Publish => cells.apply(id, &mut |old| self.publish(old)).await?,
            Kind::NoOp => Some(cells.update_with(id, |old| self.keep(old)).await?),
            Kind::Refusal => Some(cells.try_update_with(id, |old| self.refuse_odd(old)).await?),
            Kind::CompareAndSwap => {
                Some(cells.compare_and_swap(&version, self.write(Some(Step::At(version)))).await?)
            }
            Kind::Delete => {
                self.claim([Step::Delete]);
                if !cells.delete(id).await? {
                    self.claim([Step::Absent]);
                }
                None
            }
            Kind::DeleteIf => {
                self.claim([Step::At(version), Step::Delete]);
                cells.delete_if(id, &version).await?;
                None
            }
            Kind::Increment => return Ok(Some(self.increment(amount).await?)),
            Kind::Async => Some(cells.update_async(id, |old| self.ponder(old)).await?),
            Kind::LockFirst => Some(cells.update_locked(id, |old| self.ponder(old)).await?),
            Kind::Transaction => {
                self.store.transaction(|transaction| self.transact(transaction)).await?;
                None
            }
            Kind::Edit => {
                let (key, value) = (self.round.key(self.place), self.value());
                self.claim([Step::Edit(value)]);
                if !self.outsider.edit(self.round.track, &key, value).await? {
                    self.claim([Step::Absent]);
                }
                None
            }
        };
        Ok(stored.map(value_of))
    }

    fn value(&self) -> i64 {
        self.rng.lock().i64(0..VALUES)
    }

    fn one_in(&self, chances: u8) -> bool {
        self.rng.lock().u8(..chances) == 0
    }

    /// Replaces the claim with `steps` on the call's own cell.
    fn claim(&self, steps: impl IntoIterator<Item = Step>) {
        let steps = steps.into_iter().map(|step| (self.place, step)).collect();
        *self.claim.lock() = Claim { steps, message: None };
    }

    fn write(&self, condition: Option<Step>) -> Cell {
        let value = self.value();
        self.claim(condition.into_iter().chain([Step::Write(value)]));
        self.round.cell(self.place, value)
    }

    fn replace(&self, old: &Cell) -> Cell {
        self.write(Some(Step::Holds(old.value)))
    }

    fn keep(&self, old: Cell) -> Cell {
        self.claim([Step::Holds(old.value)]);
        old
    }

    fn refuse_odd(&self, old: Cell) -> Result<Cell, Stop> {
        let old = self.keep(old);
        if old.value % 2 == 0 { Ok(self.replace(&old)) } else { Err(Stop::Refused) }
    }

    fn publish(&self, old: Option<Cell>) -> Change<Cell> {
        let new = self.write(Some(old.map_or(Step::Absent, |old| Step::Holds(old.value))));
        let message = *self.claim.lock().message.insert(new.value);
        Change::write(new).publish(&self.round.outbox(), &message)
    }

    async fn ponder(&self, old: Cell) -> Result<Cell, Stop> {
        if self.one_in(8) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.refuse_odd(old)
    }

    async fn increment(&self, amount: i64) -> Result<Stored<i64>> {
        let mut increment = Cell::FIELDS.value.plus(amount).at_least(0);
        // The initial value is too high for any amount to be refused.
        let initial = self.one_in(4).then(|| VALUES + self.value());
        if let Some(value) = initial {
            increment = increment.or_create(self.round.cell(self.place, value));
        }
        let start = initial.map(Step::StartFrom);
        self.claim(start.into_iter().chain([Step::AtLeast(-amount), Step::Add(amount)]));
        self.store.repository::<Cell>().increment(&self.round.id(self.place), increment).await
    }

    /// Reads two or three cells in any order, and keeps, writes or deletes each. Some runs refuse.
    async fn transact(&self, transaction: Transaction) -> Result<(), Stop> {
        let mut places: Vec<_> = (0..CELLS).collect();
        self.rng.lock().shuffle(&mut places);
        places.truncate(CELLS - usize::from(self.one_in(2)));
        let mut claim = Claim::default();
        for &place in &places {
            claim.steps.extend(seen(place, transaction.get(&self.round.id(place)).await?));
        }
        let reads = claim.clone();
        for place in places.into_iter().filter(|_| self.one_in(2)) {
            let id = &self.round.id(place);
            if self.one_in(8) {
                let existed = transaction.delete::<Cell>(id).await?;
                claim.steps.push((place, if existed { Step::Delete } else { Step::Absent }));
            } else {
                let value = self.value();
                let write = |_| Change::write(self.round.cell(place, value));
                claim.steps.push((place, Step::Write(value)));
                claim.steps.extend(seen(place, transaction.apply(id, write).await?));
            }
        }
        if claim.writes() && self.one_in(2) {
            transaction.publish(&self.round.outbox(), claim.message.insert(self.value()))?;
        }
        let refuses = self.one_in(6);
        *self.claim.lock() = if refuses { reads } else { claim };
        if refuses { Err(Stop::Refused) } else { Ok(()) }
    }
}

fn value_of(Stored { value: cell, version }: Stored<Cell>) -> Stored<i64> {
    Stored { value: cell.value, version }
}

fn found(place: usize, stored: &Stored<i64>) -> [(usize, Step); 2] {
    [(place, Step::Holds(stored.value)), (place, Step::At(stored.version))]
}

fn seen(place: usize, cell: Option<Stored<Cell>>) -> Vec<(usize, Step)> {
    cell.map_or(vec![(place, Step::Absent)], |cell| found(place, &value_of(cell)).into())
}
