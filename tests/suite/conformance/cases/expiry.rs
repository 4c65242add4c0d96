//! Times to live.

use super::*;
use cas_core::Repo;

#[derive(Versioned, Clone, Debug)]
#[versioned(ttl = "5h")]
struct Session {
    id: u64,
    views: u32,
}

async fn left(sessions: &Repo<Session>, id: u64) -> Result<Option<u64>> {
    Ok(hours_left(&sessions.inspect(&id).await?.expect("the session exists")))
}

pub async fn every_way_to_create_sets_the_ttl_of_the_type(scene: &Scene) -> Result<()> {
    let (sessions, new) = (scene.ours.repository::<Session>(), |id| Session { id, views: 0 });
    sessions.create(new(0)).await?;
    sessions.put(new(1)).await?;
    sessions.upsert_with(&2, |_| new(2)).await?;
    sessions.increment(&3, Session::FIELDS.views.plus(1).or_create(new(3))).await?;
    scene.ours.transaction(async |tx| tx.create(new(4)).await).await?;
    for id in 0..5 {
        assert_eq!(left(&sessions, id).await?, Some(5), "session {id}");
    }
    Ok(())
}

pub async fn every_way_to_update_keeps_the_ttl(scene: &Scene) -> Result<()> {
    let sessions = scene.ours.repository::<Session>();
    let view = |old: Session| Session { views: old.views + 1, ..old };
    sessions.with_expiry(Expiry::After(HOUR)).create(Session { id: 1, views: 0 }).await?;
    sessions.update_with(&1, view).await?;
    sessions.put(Session { id: 1, views: 9 }).await?;
    sessions.update_locked(&1, async |old| Ok::<_, Error>(view(old))).await?;
    sessions.increment(&1, Session::FIELDS.views.plus(1)).await?;
    scene.ours.transaction(async |tx| tx.put(Session { id: 1, views: 0 }).await).await?;
    assert_eq!(left(&sessions, 1).await?, Some(1));
    Ok(())
}

pub async fn each_expiry_does_what_it_says_in_every_kind_of_write(scene: &Scene) -> Result<()> {
    let sessions = scene.ours.repository::<Session>();
    let effects = [
        (Expiry::Keep, Some(5), Some(1)),
        (Expiry::Renew, Some(5), Some(5)),
        (Expiry::After(3 * HOUR), Some(3), Some(3)),
        (Expiry::OnCreate(3 * HOUR), Some(3), Some(1)),
        (Expiry::Never, None, None),
    ];
    for (id, (expiry, when_new, when_present)) in (0..).zip(effects) {
        let expiring = sessions.with_expiry(expiry);
        expiring.create(Session { id, views: 0 }).await?;
        assert_eq!(left(&sessions, id).await?, when_new, "{expiry:?}");
        let writes = [
            expiring.modify(&id, |session| session.views += 1).map(|it| it.map(drop)).boxed(),
            expiring.update_with(&id, |unchanged| unchanged).map(|it| it.map(drop)).boxed(),
            expiring.increment(&id, Session::FIELDS.views.plus(1)).map(|it| it.map(drop)).boxed(),
            sessions.set_expiry(&id, expiry).map(|it| it.map(drop)).boxed(),
        ];
        for (index, write) in writes.into_iter().enumerate() {
            sessions.set_expiry(&id, Expiry::After(HOUR)).await?;
            write.await?;
            assert_eq!(left(&sessions, id).await?, when_present, "{expiry:?}, write {index}");
        }
    }
    Ok(())
}

pub async fn a_change_overrides_the_expiry_of_its_repository(scene: &Scene) -> Result<()> {
    let change = |balance, hours| {
        Change::write(Account::new(ID, balance)).expire(Expiry::After(HOUR * hours))
    };
    let accounts = scene.ours.accounts.with_expiry(Expiry::Never);
    accounts.apply(&ID, &mut |_| change(1, 2)).await?;
    assert_eq!(hours_left(&scene.inspect().await?), Some(2));
    scene.ours.transaction(async |tx| tx.apply(&ID, |_| change(2, 3)).await).await?;
    assert_eq!(hours_left(&scene.inspect().await?), Some(3));
    Ok(())
}

pub async fn setting_the_expiry_keeps_the_version(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    assert_fails(accounts.set_expiry(&ID, Expiry::After(HOUR)).await, NotFound);
    let seeded = scene.seed(0).await?;
    assert_eq!(accounts.set_expiry(&ID, Expiry::After(HOUR)).await?, seeded);
    assert_eq!(scene.stored().await?, Some(seeded));
    Ok(())
}

pub async fn a_write_that_is_not_made_sets_no_expiry(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let accounts = scene.ours.accounts.with_expiry(Expiry::After(HOUR));
    assert_fails(accounts.try_update_with(&ID, |old| old.minus(1)).await, REFUSED);
    assert_fails(accounts.create(Account::new(ID, 1)).await, AlreadyExists);
    let take = Account::FIELDS.balance.minus(1).at_least(0);
    assert_fails(accounts.increment(&ID, take).await, ErrorKind::OutOfBounds);
    assert_eq!(hours_left(&scene.inspect().await?), None);
    Ok(())
}

pub async fn an_expiry_survives_the_updates_merged_with_it(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let ours = &scene.ours;
    let expire = ours.accounts.set_expiry(&ID, Expiry::After(HOUR));
    let (before, (expire, after)) = join(ours.deposit(1), join(expire, ours.deposit(1))).await;
    before.and(expire).and(after)?;
    assert_eq!((scene.state().await?, hours_left(&scene.inspect().await?)), ((2, 3), Some(1)));
    Ok(())
}

pub async fn an_expired_entity_is_gone_and_its_version_never_returns(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    let first = accounts.create(Account::new(ID, 0)).await?;
    scene.expire().await?;
    assert_eq!(accounts.get(&ID).await?, None);
    assert_fails(scene.ours.deposit(0).await, NotFound);
    accounts.create(first.value.clone()).await?;
    assert_fails(accounts.compare_and_swap(&first.version, first.value).await, Conflict);
    assert_eq!((scene.state().await?, hours_left(&scene.inspect().await?)), ((0, 1), None));
    Ok(())
}

pub async fn an_impossible_expiry_is_refused_and_deletes_nothing(scene: &Scene) -> Result<()> {
    let seeded = scene.seed(0).await?;
    let durations = [Duration::ZERO, Duration::from_micros(999), Duration::MAX];
    let expiries = [durations.map(Expiry::After), durations.map(Expiry::OnCreate)].concat();
    for expiry in [expiries, vec![Expiry::Renew]].concat() {
        let accounts = scene.ours.accounts.with_expiry(expiry);
        assert_fails(accounts.set_expiry(&ID, expiry).await, InvalidInput);
        assert_fails(accounts.put(Account::new(ID, 1)).await, InvalidInput);
        assert_fails(accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await, InvalidInput);
    }
    assert_eq!((scene.stored().await?, hours_left(&scene.inspect().await?)), (Some(seeded), None));
    Ok(())
}

pub async fn the_longest_expiry_is_kept_exactly(scene: &Scene) -> Result<()> {
    let hours = 100 * 365 * 24;
    let accounts = scene.ours.accounts.with_expiry(Expiry::After(HOUR * hours));
    accounts.create(Account::new(ID, 0)).await?;
    assert_eq!(hours_left(&scene.inspect().await?), Some(hours.into()));
    Ok(())
}

pub async fn an_entity_can_expire_at_a_time(scene: &Scene) -> Result<()> {
    let (accounts, now) = (&scene.ours.accounts, scene.now().await?);
    accounts.with_expiry(Expiry::At(now + 5 * HOUR)).create(Account::new(ID, 0)).await?;
    assert_eq!(hours_left(&scene.inspect().await?), Some(5));
    let add = Account::FIELDS.balance.plus(1);
    accounts.with_expiry(Expiry::At(now + 2 * HOUR)).increment(&ID, add).await?;
    assert_fails_naming(
        accounts.set_expiry(&ID, Expiry::At(std::time::UNIX_EPOCH)).await,
        InvalidInput,
        &["passed"],
    );
    assert_eq!(hours_left(&scene.inspect().await?), Some(2));
    Ok(())
}
