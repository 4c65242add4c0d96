//! The indexed entity of the cases, and ways to see what its indexes hold.

use futures_util::TryStreamExt;

use super::scene::{Client, Scene};
use cas_core::backend::{Backend, Commit, Lookup, Operation, Sought, Span, Write};
use cas_core::{Key, Query, Repo, Result, Stored, Versioned};

/// The braces keep it in one slot, so that it can be used on any Cluster.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "{shop}order", index(by_customer = (customer, placed)))]
pub struct Order {
    pub id: u64,
    pub customer: String,
    pub placed: i64,
    #[versioned(index)]
    pub cents: i64,
    #[versioned(unique)]
    pub reference: Option<String>,
    pub views: u64,
}

/// An [`Order`] in a program that has none of its indexes.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "{shop}order")]
pub struct Unindexed {
    pub id: u64,
    pub customer: String,
    pub placed: i64,
    pub cents: i64,
    pub reference: Option<String>,
    pub views: u64,
}

impl Order {
    /// Ada's, and placed in the order of the ids.
    pub fn new(id: u64, cents: i64) -> Self {
        Self { id, customer: "ada".into(), placed: id as i64, cents, reference: None, views: 0 }
    }

    pub fn called(id: u64, reference: &str) -> Self {
        Self { reference: Some(reference.into()), ..Self::new(id, 0) }
    }

    pub fn unindexed(self) -> Unindexed {
        let Self { id, customer, placed, cents, reference, views } = self;
        Unindexed { id, customer, placed, cents, reference, views }
    }
}

pub fn ids_of(orders: &[Stored<Order>]) -> Vec<u64> {
    orders.iter().map(|order| order.value.id).collect()
}

/// The ids that `query` streams. It is counted first, since a stream mends what it meets.
pub async fn ids(query: Query<Order>) -> Result<Vec<u64>> {
    let count = query.clone().count().await?;
    let ids = ids_of(&query.stream().try_collect::<Vec<_>>().await?);
    assert_eq!(count, ids.len() as u64, "the count is not that of {ids:?}");
    Ok(ids)
}

pub async fn put_all<T: Versioned>(
    client: &Client,
    values: impl IntoIterator<Item = T>,
) -> Result<()> {
    let values: Vec<T> = values.into_iter().collect();
    client.repository().put_many(values).await.into_iter().try_for_each(|it| it.map(drop))
}

impl Client {
    pub fn orders(&self) -> Repo<Order> {
        self.repository()
    }

    pub async fn ids_by_cents(&self) -> Result<Vec<u64>> {
        ids(self.orders().find(Order::INDEXES.cents)).await
    }

    pub async fn holder_of(&self, reference: &str) -> Result<Option<u64>> {
        let found = self.orders().find(Order::INDEXES.reference.eq(reference)).first().await?;
        Ok(found.map(|order| order.value.id))
    }
}

impl Scene {
    /// One of the keys that hold the indexes of orders, as `docs/format.md` names them.
    pub fn index_key(&self, kind: &str) -> Key {
        let key = self.key("{shop}order:0");
        Key::from(&*format!(
            "{}_cas:{kind}:{{shop}}order:<id>",
            self.ours.namespace().root_of(&key)
        ))
    }

    /// How many entries the backend has for orders, right or wrong.
    pub async fn entry_count(&self) -> Result<u64> {
        // The sentinel comes after them all.
        let span = Span { from: Vec::new(), to: vec![0xff] };
        let lookup = Lookup { key: &self.index_key("entries"), sought: Sought::Count(&span) };
        Ok(self.theirs.tap.look_up(&[lookup]).await.remove(0)?.count)
    }

    /// Removes `key`, and does nothing else.
    pub async fn evict(&self, key: &Key) -> Result<()> {
        let mut commit = Commit::new([], tokio::time::Instant::now() + super::CASE_TIMEOUT);
        commit.writes.push(Write { key: key.clone(), operation: Operation::Delete });
        assert!(self.theirs.tap.commit(&[commit], 0).await.remove(0)?.is_applied());
        Ok(())
    }
}
