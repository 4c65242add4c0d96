//! Listing scopes, and erasing them.

use futures_util::TryStreamExt;

use super::consumers::{JOBS, dead_letters, member, publish};
use super::*;
use cas_core::backend::{Lookup, Sought, Span};
use cas_core::{Key, StoreHandle};

#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{acme}member")]
struct Member {
    id: u64,
    #[versioned(unique)]
    email: String,
}

/// A build without the index, whose writes leave marks.
#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{acme}member")]
struct Unindexed {
    id: u64,
    email: String,
}

const MEMBERS: u64 = 600;

/// Gives `tenant` something of every kind.
async fn fill(scene: &Scene, tenant: &str) -> Result<StoreHandle> {
    let (store, email) = (scene.theirs.scoped(tenant)?, |id| format!("{id}@example.org"));
    let members = store.repository::<Member>().with_expiry(Expiry::After(HOUR));
    members.prepare().await?;
    for created in members.create_many((1..MEMBERS).map(|id| Member { id, email: email(id) })).await
    {
        created?;
    }
    store.transaction_once("request", async |tx| tx.publish_after(HOUR, &JOBS, &1)).await?;
    publish(&store, 0..1).await?;
    let has_failed = tokio::sync::Notify::new();
    let fail = async |_| {
        has_failed.notify_one();
        Err("no")
    };
    member(&store, "a").max_deliveries(1).run_until(has_failed.notified(), 1, fail).await?;
    scene.ours.scoped(tenant)?.repository().create(Unindexed { id: 0, email: email(0) }).await?;
    Ok(store)
}

async fn scopes(store: &StoreHandle) -> Result<Vec<String>> {
    let mut names: Vec<String> = store.scopes().try_collect().await?;
    names.sort();
    Ok(names)
}

/// How many keys, index entries, marks and notes have `text` in them.
async fn traces(scene: &Scene, text: &str) -> Result<usize> {
    let (backend, prefix) = (scene.ours.backend(), scene.namespace.as_str().into());
    let (mut keys, mut cursor) = (Vec::<Key>::new(), None);
    loop {
        let page = backend.scan(&prefix, cursor.as_deref()).await?;
        keys.extend(page.keys);
        let Some(next) = page.next else { break };
        cursor = Some(next);
    }
    let (span, mut items) = (&Span { from: Vec::new(), to: vec![0xFF; 2] }, Vec::new());
    for key in &keys {
        items.push(key.as_str().as_bytes().to_vec());
        let sought = match key.as_str() {
            name if name.contains(":entries:") => {
                Sought::Members { span, limit: 1 << 20, descending: false }
            }
            name if name.contains(":owners:") => Sought::Record,
            _ => continue,
        };
        let found = backend.look_up(&[Lookup { key, sought }]).await.remove(0)?;
        items.extend(found.record.fields().map(|(field, _)| field.to_vec()).chain(found.values));
    }
    Ok(items.iter().filter(|item| String::from_utf8_lossy(item).contains(text)).count())
}

pub async fn each_scope_is_listed_once_whatever_it_holds(scene: &Scene) -> Result<()> {
    let odd = "a:{b}%*";
    let within = scene.theirs.scoped(odd)?.scoped("inner")?;
    within.repository().put_many((0..3).map(|id| Account::new(id, 0))).await;
    publish(&scene.theirs.scoped("only-a-stream")?, 0..1).await?;
    scene.seed(0).await?;
    assert_eq!(scopes(&scene.ours).await?, [odd, "only-a-stream"]);
    assert_eq!(scopes(&scene.ours.scoped(odd)?).await?, ["inner"]);
    scene.ours.scoped(odd)?.purge().await?;
    assert_eq!(scopes(&scene.ours).await?, ["only-a-stream"]);
    Ok(())
}

pub async fn a_purge_leaves_nothing_of_its_scope_and_all_of_the_others(
    scene: &Scene,
) -> Result<()> {
    let (erased, kept) = (fill(scene, "t*").await?, fill(scene, "t*2").await?);
    assert_fails_naming(scene.ours.purge().await, InvalidInput, &["scoped"]);
    assert!(traces(scene, "_scope:t*:").await? > 3 * MEMBERS as usize);
    for _ in 0..2 {
        scene.ours.scoped("t*")?.purge().await?;
        assert_eq!(traces(scene, "_scope:t*:").await?, 0);
    }

    let count =
        async |store: &StoreHandle| store.repository().find(Member::INDEXES.email).count().await;
    assert_eq!((count(&erased).await?, count(&kept).await?), (0, MEMBERS));
    assert_eq!(dead_letters(&member(&kept, "a")).await?.len(), 1);
    assert_eq!(kept.backlog(&JOBS, "a").await?.delayed, 1);
    // The store that wrote it all still remembers it.
    erased.repository().create(Member { id: 1, email: "2@example.org".into() }).await?;
    assert_eq!(erased.transaction_once("request", async |_| Ok::<_, Error>(5)).await?, 5);
    Ok(())
}

pub async fn an_entity_that_races_a_purge_is_erased_or_stays_indexed(scene: &Scene) -> Result<()> {
    let members = fill(scene, "t").await?.repository::<Member>();
    let mut ids = 1..;
    let write = || {
        let id = ids.next().expect("it has no end");
        members.put(Member { id, email: format!("{id}@example.org") })
    };
    scene.ours.tap.before_each_write(write, scene.ours.scoped("t")?.purge()).await?;
    let left: Vec<_> = members.scan().try_collect().await?;
    assert!(!left.is_empty());
    for Stored { value, .. } in left {
        let found = members.find(Member::INDEXES.email.eq(&value.email)).first().await?;
        assert_eq!(found.map(|it| it.value.id), Some(value.id));
    }
    Ok(())
}

pub async fn a_purge_that_was_cut_short_is_finished_by_the_next(scene: &Scene) -> Result<()> {
    fill(scene, "t").await?;
    let scope = scene.ours.scoped("t")?;
    // Each try is dropped at its second write.
    loop {
        let (mut writes, cut) = (0, &Notify::new());
        let count = || {
            writes += 1;
            let is_last = writes == 2;
            async move {
                if is_last {
                    cut.notify_one();
                    std::future::pending::<()>().await;
                }
            }
        };
        let purge = scene.ours.tap.before_each_write(count, scope.purge());
        if let Either::Right((purged, _)) = select(Box::pin(cut.notified()), Box::pin(purge)).await
        {
            break purged?;
        }
        // A job that erases whatever `scopes` lists must find the rest.
        let is_listed = scopes(&scene.ours).await? == ["t"];
        assert!(is_listed || traces(scene, "_scope:t:").await? == 0);
    }
    assert_eq!(traces(scene, "_scope:t:").await?, 0);
    Ok(())
}
