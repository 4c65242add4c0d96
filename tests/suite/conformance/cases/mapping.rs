//! A commit checks every stored name that the entity was read from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Versioned, Serialize, Deserialize, Clone, Debug)]
#[versioned(serde = "follow", prefix = "flat")]
struct Flat<V> {
    id: u64,
    #[serde(flatten)]
    members: V,
    #[serde(default)]
    seen: u32,
}

/// Copies `limit` to `seen`, while another client raises it.
async fn copy_the_limit<V>(scene: &Scene, limit: fn(&V) -> u32) -> Result<()>
where
    Flat<V>: for<'a> Versioned<Id<'a> = u64>,
{
    let flats = scene.ours.repository::<Flat<V>>();
    scene.set_fields("flat:7", &[("other", "0")]).await;
    let copy = scene.ours.stall(flats.modify(&ID, |it| it.seen = 1 + limit(&it.members))).await;
    scene.set_fields("flat:7", &[("limit", "5")]).await;
    assert_eq!(copy.resume().await?.0.value.seen, 6);
    Ok(())
}

pub async fn a_change_to_a_flattened_member_is_a_conflict(scene: &Scene) -> Result<()> {
    #[derive(Serialize, Deserialize, Clone)]
    struct Limits {
        limit: Option<u32>,
    }
    copy_the_limit(scene, |it: &Limits| it.limit.unwrap_or(0)).await
}

pub async fn a_new_entry_of_a_flattened_map_is_a_conflict(scene: &Scene) -> Result<()> {
    copy_the_limit(scene, |it: &BTreeMap<String, u32>| it.get("limit").copied().unwrap_or(0)).await
}

#[derive(Versioned, Clone, Debug)]
struct Post {
    id: u64,
    #[versioned(default)]
    tags: Vec<String>,
}

pub async fn a_field_that_appears_in_parts_gets_no_rival(scene: &Scene) -> Result<()> {
    let posts = scene.ours.repository::<Post>();
    scene.set_fields("post:7", &[("_class", "app.Post")]).await;
    let push = scene.ours.stall(posts.modify(&ID, |post| post.tags.push("b".into()))).await;
    scene.set_fields("post:7", &[("tags.[0]", "a")]).await;
    assert_fails_naming(push.resume().await, Unreadable, &["`tags.[0]`"]);
    assert_fails_naming(
        posts.put(Post { id: ID, tags: vec![] }).await,
        InvalidInput,
        &["`tags.[0]`"],
    );
    assert!(posts.delete(&ID).await?);
    Ok(())
}

pub async fn a_counter_at_its_maximum_refuses_a_write(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(counter = "rev")]
    struct Doc {
        id: u64,
        edits: u32,
    }
    let docs = scene.ours.repository::<Doc>();
    scene.set_fields("doc:7", &[("edits", "0"), ("rev", &(i64::MAX - 1).to_string())]).await;
    let (last, ()) = docs.modify(&ID, |doc| doc.edits += 1).await?;
    let refused = [
        docs.modify(&ID, |doc| doc.edits += 1).await.map(drop),
        docs.put(Doc { id: ID, edits: 9 }).await.map(drop),
        docs.increment(&ID, Doc::FIELDS.edits.plus(1)).await.map(drop),
    ];
    refused.into_iter().for_each(|it| assert_fails_naming(it, ErrorKind::OutOfBounds, &["`rev`"]));
    assert_eq!(docs.get(&ID).await?.map(|it| it.version), Some(last.version));
    Ok(())
}
