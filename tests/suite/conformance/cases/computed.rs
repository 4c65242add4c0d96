//! Keys that closures compute, and the queries of tags, names and leaderboards.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering};

use cas_core::ErrorKind::Duplicate;
use cas_core::{Caseless, Query, Repo};
use futures_util::TryStreamExt;

use super::*;
use crate::conformance::orders::put_all;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Profile {
    country: String,
}

macro_rules! player {
    ($name:ident: $($options:tt)*) => {
        #[derive(Versioned, Clone, Debug)]
        #[versioned($($options)*)]
        #[versioned(index(by_tag: String = |p| p.tags.clone()))]
        #[versioned(index(ranked: (String, Reverse<u64>) = |p| p.is_active.then(|| (p.profile.country.clone(), Reverse(p.score)))))]
        #[versioned(index(dated = (owner, due?), by_due = (owner, nullable(due))))]
        struct $name {
            id: u64,
            nick: String,
            tags: Vec<String>,
            is_active: bool,
            profile: Profile,
            score: u64,
            owner: String,
            due: Option<u64>,
        }

        impl $name {
            fn new(id: u64, nick: &str) -> Self {
                let (profile, owner) = (Profile { country: "NO".into() }, "a".into());
                Self { id, nick: nick.into(), tags: vec![], is_active: true, profile, score: 0, owner, due: None }
            }
        }
    };
}

player!(Player: prefix = "{game}player", unique(by_nick: Caseless = |p| [Caseless::new(&p.nick)]));
// Without a unique value, its entities can be in every partition.
player!(Spread: index(by_nick: Caseless = |p| [Caseless::new(&p.nick)]));

/// The ids that `query` gives. Its count, its stream and its pages of several sizes must agree.
async fn ids_of<T: Versioned>(query: Query<T>, id: fn(&T) -> u64) -> Result<Vec<u64>> {
    let ids: Vec<u64> = query.clone().stream().map_ok(|it| id(&it.value)).try_collect().await?;
    assert_eq!(query.clone().count().await?, ids.len() as u64, "{ids:?}");
    for limit in [1 + ids.len() / 7, 1000] {
        let (mut paged, mut cursor) = (Vec::new(), None);
        loop {
            let page = query.clone().after(cursor).page(limit).await?;
            assert!(page.items.len() == limit || page.next.is_none());
            paged.extend(page.items.iter().map(|it| id(&it.value)));
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        assert_eq!(paged, ids, "in pages of {limit}");
    }
    Ok(ids)
}

async fn spread(scene: &Scene, players: impl Iterator<Item = Spread>) -> Result<Repo<Spread>> {
    let store = scene.partitioned(3).await;
    put_all(&store, players).await?;
    Ok(store.repository())
}

pub async fn a_caseless_name_is_taken_in_any_spelling(scene: &Scene) -> Result<()> {
    let names = ["Ada", "Adèle", "Straße", "ΟΔΥΣΣΕΥΣ", "ade"];
    put_all(&scene.theirs, (0..).zip(names).map(|(id, nick)| Player::new(id, nick))).await?;
    let (players, by_nick) = (scene.ours.repository::<Player>(), Player::INDEXES.by_nick);
    for nick in ["aDA", "ａｄａ", "ADE\u{300}LE", "STRASSE", "οδυσσευς"] {
        assert_fails_naming(players.create(Player::new(9, nick)).await, Duplicate, &["by_nick"]);
        assert_fails(players.modify(&4, |it| it.nick = nick.into()).await, Duplicate);
    }
    players.modify(&0, |it| it.nick = "ADA".into()).await?;
    assert_eq!(players.find(by_nick.eq("aDa")).first().await?.expect("found").value.nick, "ADA");
    for (prefix, expected) in [("aD", &[0, 4, 1][..]), ("ADE", &[4]), ("ΟΔΥΣ", &[3]), ("x", &[])]
    {
        assert_eq!(ids_of(players.find(by_nick.starts_with(prefix)), |it| it.id).await?, expected);
    }
    assert_eq!(players.find(by_nick.starts_with("")).count().await?, 5);
    Ok(())
}

pub async fn an_entity_with_several_matching_keys_comes_once(scene: &Scene) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(24);
    let mut tags =
        || Vec::from_iter((0..random.u8(..6)).map(|_| format!("t{:02}", random.u8(..40))));
    let all = Vec::from_iter((100..220).map(|id| Spread { tags: tags(), ..Spread::new(id, "") }));
    let (players, by_tag) = (spread(scene, all.iter().cloned()).await?, Spread::INDEXES.by_tag);
    let many = Vec::from_iter((0..60).rev().step_by(2).map(|it| format!("t{it:02}")));
    type Matches<'a> = &'a (dyn Fn(&String) -> bool + Sync);
    let cases: [(_, Matches<'_>); 5] = [
        (by_tag.eq("t07").into(), &|it| it == "t07"),
        (by_tag.any_of(["t09", "t03", "t09"]).into(), &|it| it == "t03" || it == "t09"),
        (by_tag.any_of(&many).into(), &|it| many.contains(it)),
        (by_tag.any_of([""; 0]).into(), &|_| false),
        (by_tag.starts_with("t1"), &|it| it.starts_with("t1")),
    ];
    for (selection, matches) in cases {
        for descending in [false, true] {
            let place = |it: &Spread| {
                let tags = it.tags.iter().filter(|tag| matches(tag)).cloned();
                Some((if descending { tags.max() } else { tags.min() }?, it.id))
            };
            let mut expected = Vec::from_iter(all.iter().filter_map(place));
            expected
                .sort_by(|left, right| if descending { right.cmp(left) } else { left.cmp(right) });
            let query = players.select(Clone::clone(&selection));
            let query = if descending { query.descending() } else { query };
            let found = ids_of(query.clone(), |it| it.id).await?;
            assert!(found.iter().eq(expected.iter().map(|(_, id)| id)), "{found:?}");
            if let Some(last) = found.last() {
                assert_eq!(query.position_of(last).await?, Some(found.len() as u64 - 1));
            }
        }
    }
    Ok(())
}

pub async fn a_leaderboard_gives_a_rank_and_its_neighbours(scene: &Scene) -> Result<()> {
    let player = |id| Spread { score: id / 2, is_active: id != 15, ..Spread::new(id, "") };
    let abroad = Spread { profile: Profile { country: "SE".into() }, ..player(99) };
    let players = spread(scene, (10..20).map(player).chain([abroad.clone()])).await?;
    let board = || players.find(Spread::INDEXES.ranked.eq("NO"));
    let order = [18, 19, 16, 17, 14, 12, 13, 10, 11];
    assert_eq!(ids_of(board(), |it| it.id).await?, order);
    for (rank, id) in (0..).zip(order) {
        assert_eq!(board().position_of(&id).await?, Some(rank));
        assert_eq!(board().descending().position_of(&id).await?, Some(8 - rank));
    }
    for id in [15, 99, 7] {
        assert_eq!(board().position_of(&id).await?, None);
    }
    let me = players.get(&17).await?.expect("it exists");
    assert_eq!(ids_of(board().after_entity(&me), |it| it.id).await?, order[4..]);
    assert_eq!(
        ids_of(board().descending().after_entity(&me.value), |it| it.id).await?,
        [16, 19, 18]
    );
    assert_fails_naming(
        board().after_entity(&abroad).first().await,
        InvalidInput,
        &["after_entity"],
    );

    // A player who has fallen since they were read is not their own neighbour.
    players.modify(&17, |player| player.score = 0).await?;
    let below = || board().after_entity(&me);
    assert_eq!(ids_of(below(), |it| it.id).await?, order[4..]);
    assert_eq!((below().count().await?, below().position_of(&17).await?), (5, None));
    players.put(me.value.clone()).await?;

    let best = Spread::INDEXES.ranked.any_of(["SE", "NO"]).range(..=Reverse(9));
    assert_eq!(ids_of(players.find(best), |it| it.id).await?, [18, 19, 99]);
    Ok(())
}

pub async fn none_is_left_out_or_sorts_first_as_declared(scene: &Scene) -> Result<()> {
    let dues = [Some(5), None, Some(0)];
    let players =
        spread(scene, (0..).zip(dues).map(|(id, due)| Spread { due, ..Spread::new(id, "") }))
            .await?;
    let (dated, by_due) = (Spread::INDEXES.dated.eq("a"), || Spread::INDEXES.by_due.eq("a"));
    let cases: [(_, &[u64]); 5] = [
        (players.find(dated), &[2, 0]),
        (players.find(by_due()), &[1, 2, 0]),
        (players.find(by_due().eq(None)), &[1]),
        (players.find(by_due().eq(Some(5))), &[0]),
        (players.find(by_due().range(0..)), &[2, 0]),
    ];
    for (query, expected) in cases {
        assert_eq!(ids_of(query, |it| it.id).await?, expected);
    }
    Ok(())
}

#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "{game}team", index(by_rating = (league, rating)))]
#[versioned(unique(by_alias: String = |team| team.aliases.clone()))]
#[versioned(index(by_share: u64 = |team| [100 / team.members]))]
struct Team {
    id: u64,
    league: u8,
    rating: f64,
    aliases: Vec<String>,
    members: u64,
}

fn team(id: u64, aliases: &[&str]) -> Team {
    Team {
        id,
        league: 1,
        rating: 0.5,
        aliases: aliases.iter().map(|&it| it.into()).collect(),
        members: 1,
    }
}

pub async fn each_of_several_unique_keys_is_claimed(scene: &Scene) -> Result<()> {
    let teams = scene.ours.repository::<Team>();
    teams.create(team(1, &["a", "b", "a"])).await?;
    assert_fails(teams.create(team(2, &["c", "b"])).await, Duplicate);
    teams.put(team(1, &["d", "a"])).await?;
    teams.create(team(2, &["c", "b"])).await?;
    teams.increment(&2, Team::FIELDS.members.plus(1)).await?;
    assert_eq!(ids_of(teams.find(Team::INDEXES.by_share.eq(50)), |it| it.id).await?, [2]);
    Ok(())
}

pub async fn keys_that_an_index_cannot_hold_are_refused(scene: &Scene) -> Result<()> {
    let teams = scene.ours.repository::<Team>();
    let aliases = |count| Vec::from_iter((0..count).map(|it: u32| it.to_string()));
    teams.create(Team { aliases: aliases(256), ..team(1, &[]) }).await?;
    let refused = [
        (Team { aliases: aliases(257), ..team(1, &[]) }, ["`by_alias`", "256"]),
        (Team { rating: f64::NAN, ..team(1, &[]) }, ["`by_rating`", "NaN"]),
        (Team { members: 0, ..team(1, &[]) }, ["`by_share`", "panicked"]),
    ];
    for (team, culprits) in refused {
        assert_fails_naming(teams.put(team).await, InvalidInput, &culprits);
    }
    assert_eq!(teams.find(Team::INDEXES.by_alias.any_of(aliases(1000))).count().await?, 1);
    let endless = Team::INDEXES.by_rating.any_of(0..=255).any_of((0..).map(f64::from));
    assert_fails_naming(teams.find(endless).count().await, InvalidInput, &["any_of", "1000"]);
    Ok(())
}

pub async fn migrate_finds_that_a_function_gives_other_keys(scene: &Scene) -> Result<()> {
    /// Each run of this case has its own, since runs overlap.
    static DRIFT: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
    static RUNS: AtomicU64 = AtomicU64::new(0);

    #[derive(Versioned, Clone)]
    #[versioned(prefix = "{game}item", index(by_band: u64 = |item| [band(item.run)]))]
    struct Item {
        id: u64,
        run: usize,
    }

    #[derive(Versioned, Clone)]
    #[versioned(prefix = "{game}item", index(by_band: u64 = |item| [band(item.run) + 7]))]
    struct Edited {
        id: u64,
        run: usize,
    }

    fn band(run: usize) -> u64 {
        DRIFT[run].load(Ordering::SeqCst)
    }

    let (items, run) =
        (scene.ours.repository::<Item>(), RUNS.fetch_add(1, Ordering::SeqCst) as usize);
    put_all(&scene.ours, (0..3).map(|id| Item { id, run })).await?;
    assert_eq!(items.migrate().await?.reindexed, 0);
    DRIFT[run].store(1, Ordering::SeqCst);
    assert_eq!(items.migrate().await?.reindexed, 3);
    assert_eq!(items.find(Item::INDEXES.by_band.eq(1)).count().await?, 3);
    // An edited closure is another index, which needs no such step.
    assert_eq!(scene.theirs.repository().find(Edited::INDEXES.by_band.eq(8)).count().await?, 3);
    Ok(())
}
