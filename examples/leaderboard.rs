//! A leaderboard with tags and unique nicknames: after racing updates, each query agrees with a scan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use cas_core::{Caseless, ErrorKind, Repo, Versioned};
use cas_examples::Demo;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

const PLAYERS: u64 = 30;
const TAGS: [&str; 3] = ["eu", "pvp", "guild"];

#[derive(Versioned, Clone)]
#[versioned(unique(by_nick: Caseless = |p| [Caseless::new(&p.nick)]))]
#[versioned(index(by_tag: String = |p| p.tags.clone()))]
struct Player {
    id: u64,
    nick: String,
    tags: BTreeSet<String>,
    #[versioned(index)]
    score: u64,
}

/// Plays a few rounds, asks for a popular nickname, and says whether it was free.
async fn play(players: Repo<Player>, id: u64) -> cas_core::Result<bool> {
    players.create(Player { id, nick: format!("guest{id}"), tags: [].into(), score: 0 }).await?;
    for _ in 0..2 {
        // The dice are thrown outside the closure, because it may run again.
        let (points, tag) = (fastrand::u64(..20), TAGS[fastrand::usize(..TAGS.len())]);
        let round = |player: &mut Player| {
            player.score += points;
            player.tags.insert(tag.into());
        };
        players.modify(&id, round).await?;
    }
    let nick = ["Ada", "ADA", "ada", "Zoë", "ZOË"][id as usize % 5];
    match players.modify(&id, |player| player.nick = nick.into()).await {
        Err(error) if error.kind() == ErrorKind::Duplicate => Ok(false),
        renamed => renamed.map(|_| true),
    }
}

/// The ids of a player and of up to two neighbours on each side, best first.
async fn around(players: &Repo<Player>, id: u64) -> Result<Vec<u64>> {
    let me = players.get(&id).await?.context("no such player")?;
    let lowest_first = || players.find(Player::INDEXES.score);
    let above = lowest_first().after_entity(&me).page(2).await?.items;
    let below = lowest_first().descending().after_entity(&me).page(2).await?.items;
    Ok(above.iter().rev().chain([&me]).chain(&below).map(|player| player.value.id).collect())
}

pub(crate) async fn run(demo: &Demo) -> Result<()> {
    let stores = demo.stores(3).await?;
    let players = stores[0].repository::<Player>();
    players.prepare().await?;

    let games = (0..PLAYERS).zip(stores.iter().cycle());
    let renamed = try_join_all(games.map(|(id, store)| play(store.repository(), id))).await?;
    let winners = renamed.iter().filter(|free| **free).count();
    println!("{PLAYERS} players asked for 5 spellings of 2 nicknames, and {winners} got one.");
    ensure!(winners == 2, "each nickname should have one owner");
    let zoe = players.find(Player::INDEXES.by_nick.eq("zoë")).first().await?;
    ensure!(zoe.is_some_and(|zoe| renamed[zoe.value.id as usize]), "zoë does not find its owner");

    // A scan uses no index, so it can judge them. It may give a player twice, hence the map.
    let scan = players.scan().map_ok(|player| (player.value.id, player.value));
    let scanned: BTreeMap<u64, Player> = scan.try_collect().await?;

    let board = || players.find(Player::INDEXES.score).descending();
    for (place, player) in (1..).zip(board().page(3).await?.items) {
        println!("{place}. {} has {} points.", player.value.nick, player.value.score);
    }
    let ranking: Vec<u64> = board().stream().map_ok(|player| player.value.id).try_collect().await?;
    ensure!(BTreeSet::from_iter(&ranking).into_iter().eq(scanned.keys()), "a player is unranked");
    ensure!(ranking.iter().rev().is_sorted_by_key(|id| scanned[id].score), "the order is wrong");

    for (rank, &id) in ranking.iter().enumerate() {
        ensure!(board().position_of(&id).await? == Some(rank as u64), "{id} has the wrong rank");
        let expected = &ranking[rank.saturating_sub(2)..ranking.len().min(rank + 3)];
        ensure!(around(&players, id).await? == expected, "{id} has the wrong neighbours");
    }

    for tag in TAGS {
        let found = players.find(Player::INDEXES.by_tag.eq(tag)).stream();
        let found: BTreeSet<u64> = found.map_ok(|player| player.value.id).try_collect().await?;
        println!("{} players have the tag {tag}.", found.len());
        let tagged = scanned.values().filter(|player| player.tags.contains(tag));
        ensure!(tagged.map(|player| player.id).eq(found), "{tag} finds the wrong players");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("leaderboard", run).await
}
