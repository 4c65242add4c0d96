//! Guarded increments, whether the backend computes them or leaves them to the retry loop.

use super::*;
use cas_core::ErrorKind::OutOfBounds;
use cas_core::{Field, Increment, Integer};

fn add(amount: i64) -> Increment<Account, i64> {
    Account::FIELDS.balance.plus(amount)
}

pub async fn a_bound_can_be_reached_but_not_passed(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    scene.seed(6).await?;
    let take = |amount| accounts.increment(&ID, Account::FIELDS.balance.minus(amount).at_least(0));
    assert_fails_naming(take(7).await, OutOfBounds, &["account:7", "`balance`"]);
    assert_eq!(take(6).await?.value, 0);
    assert_fails(accounts.increment(&ID, add(4).at_most(3)).await, OutOfBounds);
    let last = accounts.increment(&ID, add(3).at_most(3)).await?;
    assert_eq!(
        scene.stored().await?,
        Some(Stored { value: Account::new(ID, 3), version: last.version })
    );
    assert_eq!((last.value, last.version.number()), (3, 3));
    Ok(())
}

pub async fn adding_zero_keeps_the_version(scene: &Scene) -> Result<()> {
    let (accounts, version) = (&scene.ours.accounts, scene.seed(6).await?.version);
    assert_eq!(accounts.increment(&ID, add(0)).await?, Stored { value: 6, version });
    assert_fails(accounts.increment(&ID, add(0).at_most(5)).await, OutOfBounds);
    Ok(())
}

#[derive(Versioned, Clone, Debug, Default, PartialEq)]
struct Meter {
    id: String,
    byte: u8,
    signed: i64,
    unsigned: u64,
    wide: i128,
}

/// Where a type ends, or where a double stops printing or holding every integer.
const EDGES: [i128; 7] =
    [0, 255, 10i128.pow(15), 1 << 53, i64::MAX as i128, u64::MAX as i128, i128::MAX];

/// Adds and subtracts small and huge amounts at each edge that `N` can hold.
async fn check_edges<N>(
    scene: &Scene,
    field: Field<Meter, N>,
    accessor: fn(&mut Meter) -> &mut N,
) -> Result<()>
where
    N: Integer + TryFrom<i128> + Into<i128> + PartialEq + Debug,
{
    let narrow = |value: i128| N::try_from(value).ok();
    let starts = EDGES.into_iter().flat_map(|edge| [edge - 1, edge, -edge, -edge - 1]);
    let starts = Vec::from_iter(starts.filter_map(narrow));
    let extremes =
        [starts.iter().min_by_key(|&&it| it.into()), starts.iter().max_by_key(|&&it| it.into())];
    let amounts =
        Vec::from_iter(narrow(1).into_iter().chain(extremes.into_iter().flatten().copied()));

    let meters = scene.ours.repository::<Meter>();
    let check = async |start: N, amount: N| {
        let (left, right): (i128, i128) = (start.into(), amount.into());
        let sums = [
            (field.plus(amount), left.checked_add(right)),
            (field.minus(amount), left.checked_sub(right)),
        ];
        for (increment, sum) in sums {
            let mut meter = Meter { id: fastrand::u64(..).to_string(), ..Meter::default() };
            *accessor(&mut meter) = start;
            let Stored { value: mut meter, .. } = meters.create(meter).await?;
            let result = meters.increment(&meter.id, increment).await;
            match sum.and_then(narrow) {
                Some(sum) => {
                    assert_eq!(result?.value, sum, "{start:?} and {amount:?}");
                    *accessor(&mut meter) = sum;
                }
                None => assert_fails(result, OutOfBounds),
            }
            assert_eq!(meters.get(&meter.id).await?.map(|it| it.value), Some(meter));
        }
        Ok(())
    };
    let mut checks = Vec::new();
    for &start in &starts {
        checks.extend(amounts.iter().map(|&amount| check(start, amount)));
    }
    join_all(checks).await.into_iter().collect()
}

pub async fn sums_are_exact_and_overflow_is_refused(scene: &Scene) -> Result<()> {
    check_edges(scene, Meter::FIELDS.byte, |it| &mut it.byte).await?;
    check_edges(scene, Meter::FIELDS.signed, |it| &mut it.signed).await?;
    check_edges(scene, Meter::FIELDS.unsigned, |it| &mut it.unsigned).await?;
    check_edges(scene, Meter::FIELDS.wide, |it| &mut it.wide).await
}

pub async fn bounds_are_exact_beyond_doubles(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    for edge in [10i64.pow(15) - 1, 10i64.pow(15), 1 << 53, i64::MAX - 1] {
        accounts.put(Account::new(ID, edge - 1)).await?;
        assert_fails(accounts.increment(&ID, add(1).at_least(edge + 1)).await, OutOfBounds);
        assert_eq!(accounts.increment(&ID, add(1).at_most(edge)).await?.value, edge);
        assert_fails(accounts.increment(&ID, add(1).at_most(edge)).await, OutOfBounds);
    }
    Ok(())
}

pub async fn an_absent_entity_is_created_only_on_request(scene: &Scene) -> Result<()> {
    let accounts = |hours| scene.ours.accounts.with_expiry(Expiry::OnCreate(HOUR * hours));
    let hit = |amount| add(amount).at_most(10).or_create(Account::new(ID, 5));
    assert_fails(accounts(2).increment(&ID, add(1)).await, NotFound);
    assert_fails(accounts(2).increment(&ID, hit(6)).await, OutOfBounds);
    assert_fails(accounts(2).increment(&8, hit(1)).await, InvalidInput);
    assert_eq!(scene.stored().await?, None);

    let Stored { value, version } = accounts(2).increment(&ID, hit(1)).await?;
    assert_eq!(scene.stored().await?, Some(Stored { value: Account::new(ID, value), version }));
    accounts(9).increment(&ID, hit(1)).await?;
    assert_eq!((scene.state().await?, hours_left(&scene.inspect().await?)), ((7, 2), Some(2)));
    Ok(())
}

pub async fn racing_creators_share_one_entity(scene: &Scene) -> Result<()> {
    let hits = scene.race(40, async |client, _| {
        Ok(client.accounts.increment(&ID, add(1).or_create(Account::new(ID, 0))).await?.version)
    });
    assert_consecutive(hits.await?, 1);
    assert_eq!(scene.state().await?, (40, 40));
    Ok(())
}

pub async fn racing_takers_get_distinct_values_and_versions(scene: &Scene) -> Result<()> {
    scene.seed(100).await?;
    let takes = scene.race(60, async |client, _| {
        let accounts = client.accounts.with_retry_policy(patient().max_attempts(1));
        Ok(accounts.increment(&ID, add(-3).at_least(0)).await)
    });
    let mut versions = Vec::new();
    for take in takes.await? {
        match take {
            Ok(Stored { value, version }) => {
                assert_eq!(value, 103 - 3 * version.number() as i64);
                versions.push(version);
            }
            refused => assert_fails(refused, OutOfBounds),
        }
    }
    assert_eq!((versions.len(), scene.state().await?), (33, (1, 34)));
    assert!(versions.contains(&scene.inspect().await?.version.expect("it has one")));
    assert_consecutive(versions, 2);
    Ok(())
}

pub async fn an_increment_defeats_an_update_that_read_before_it(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposit = scene.ours.stall(scene.ours.deposit(1)).await;
    scene.theirs.accounts.increment(&ID, add(10)).await?;
    deposit.resume().await?;
    assert_eq!(scene.state().await?, (11, 3));
    Ok(())
}

pub async fn aliased_and_defaulted_fields_can_be_incremented(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "account")]
    struct Later {
        id: u64,
        #[versioned(alias = "balance")]
        funds: i64,
        #[versioned(default = ten)]
        credit: u8,
    }
    fn ten() -> u8 {
        10
    }
    scene.seed(5).await?;
    let later = scene.ours.repository::<Later>();
    assert_eq!(later.increment(&ID, Later::FIELDS.credit.plus(1)).await?.value, 11);
    assert_eq!(later.increment(&ID, Later::FIELDS.funds.plus(1)).await?.value, 6);
    assert_eq!((scene.state().await?, text(&scene.inspect().await?, "funds")), ((6, 3), None));
    Ok(())
}

pub async fn a_field_of_a_packed_entity_can_be_incremented(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(json)]
    struct Packed {
        id: u64,
        value: u32,
    }
    let packed = scene.ours.repository::<Packed>();
    for expected in [6, 7] {
        let increment = Packed::FIELDS.value.plus(1).or_create(Packed { id: 1, value: 5 });
        assert_eq!(packed.increment(&1, increment).await?.value, expected);
    }
    let found = packed.inspect(&1).await?.expect("it exists");
    assert_eq!(text(&found, "value"), Some(r#"{"id":1,"value":7}"#));
    Ok(())
}

pub async fn an_increment_adopts_an_unversioned_hash(scene: &Scene) -> Result<()> {
    scene.set_fields("account:7", &[("owner", "Ada"), ("balance", "5"), ("tags", "[]")]).await;
    let increment = add(1).or_create(Account::new(ID, 100));
    assert_eq!(scene.ours.accounts.increment(&ID, increment).await?.value, 6);
    assert_eq!(scene.state().await?, (6, 1));
    Ok(())
}

pub async fn a_field_that_holds_no_integer_is_left_alone(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    for garbled in ["", "five", "1.5", "1e3", "0x10", "9223372036854775808"] {
        scene.set_fields("account:7", &[("balance", garbled)]).await;
        let result = scene.ours.accounts.increment(&ID, add(-1)).await;
        assert_fails_naming(result, Unreadable, &["`balance`"]);
        assert_eq!(text(&scene.inspect().await?, "balance"), Some(garbled));
    }
    Ok(())
}

pub async fn a_refusal_has_the_value_but_its_message_does_not(scene: &Scene) -> Result<()> {
    scene.seed(4711).await?;
    let too_much = Account::FIELDS.balance.minus(5000).at_least(0);
    let error = scene.ours.accounts.increment(&ID, too_much).await.unwrap_err();
    assert_eq!((error.kind(), error.current_value()), (ErrorKind::OutOfBounds, Some(4711)));
    assert!(!error.message().contains("4711"));
    Ok(())
}

pub async fn an_increment_reads_no_other_field(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    scene.set_fields("account:7", &[("tags", "not JSON")]).await;
    // A server leaves the second sum to the client.
    for (amount, sum) in [(1, 1), (1 << 60, 1 + (1 << 60))] {
        let added =
            scene.ours.accounts.increment(&ID, Account::FIELDS.balance.plus(amount)).await?;
        assert_eq!((added.value, Some(added.version)), (sum, scene.inspect().await?.version));
    }
    assert_eq!(text(&scene.inspect().await?, "tags"), Some("not JSON"));
    Ok(())
}
