//! The ways of writing a closure that awaits, each of which must compile in a spawned task.

use cas_core::{Error, Fault, MemoryStore, Outbox, Result, Versioned};
use tokio::sync::mpsc;

#[derive(Versioned, Clone)]
struct Guild {
    id: String,
    motto: String,
}

#[derive(Versioned, Clone)]
struct Seat {
    #[versioned(id)]
    guild: String,
    #[versioned(id)]
    number: u32,
    visits: u32,
}

async fn store_with_a_guild() -> Result<MemoryStore> {
    let store = MemoryStore::new();
    store.repository().create(Guild { id: "owls".into(), motto: String::new() }).await?;
    Ok(store)
}

#[tokio::test]
async fn a_closure_that_gives_away_what_it_owns_can_run_again() -> Result<()> {
    let store = store_with_a_guild().await?;
    let task = tokio::spawn(async move {
        let [first, second, third] = ["we", " never", " sleep"].map(String::from);
        store.inject(Fault::Conflict);
        let set = store.transaction(async move |tx| {
            tx.modify("owls", |guild: &mut Guild| guild.motto = first).await
        });
        set.await?;
        store.inject(Fault::Conflict);
        let add = store.transaction_once("add", async move |tx| {
            tx.modify("owls", |guild: &mut Guild| guild.motto += &second).await
        });
        add.await?;
        store.inject(Fault::Conflict);
        let add =
            async move |old: Guild| Ok::<_, Error>(Guild { motto: old.motto + &third, ..old });
        store.repository().update_async("owls", add).await
    });
    assert_eq!(task.await.unwrap()?.value.motto, "we never sleep");
    Ok(())
}

#[tokio::test]
async fn a_transaction_takes_an_id_in_any_borrowed_form() -> Result<()> {
    let store = store_with_a_guild().await?;
    store.repository().create(Seat { guild: "owls".into(), number: 1, visits: 0 }).await?;
    let (id, cheer) = (String::from("owls"), |guild: &mut Guild| guild.motto.push('!'));
    let task = tokio::spawn(async move {
        let visit = store.transaction(async |tx| {
            tx.modify(&id, cheer).await?;
            tx.modify(id.as_str(), cheer).await?;
            tx.modify(&(id.as_str(), 1), |seat: &mut Seat| seat.visits += 1).await?;
            let seat = tx.get::<Seat>(&(&id, 1)).await?.unwrap().value;
            Ok::<_, Error>((tx.get::<Guild>(&id).await?.unwrap().value.motto, seat.visits))
        });
        visit.await
    });
    assert_eq!(task.await.unwrap()?, ("!!".into(), 1));
    Ok(())
}

#[tokio::test]
async fn a_handler_owns_what_it_captures() -> Result<()> {
    static JOBS: Outbox<u64> = Outbox::new("jobs");
    let (store, (sender, mut handled)) = (MemoryStore::new(), mpsc::channel(1));
    let handler = store.consumer(&JOBS, "a").run(1, async move |it| sender.send(it.message).await);
    let worker = tokio::spawn(handler);
    store.transaction(async |tx| (1..=2).try_for_each(|job| tx.publish(&JOBS, &job))).await?;
    assert_eq!([handled.recv().await, handled.recv().await], [Some(1), Some(2)]);
    store.close().await;
    worker.await.unwrap()
}
