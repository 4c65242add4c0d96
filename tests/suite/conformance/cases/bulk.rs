//! The `_many` methods.

use super::*;

fn kinds<T>(results: &[Result<T>]) -> Vec<Option<ErrorKind>> {
    results.iter().map(|result| result.as_ref().err().map(Error::kind)).collect()
}

pub async fn results_come_in_the_order_of_their_items(scene: &Scene) -> Result<()> {
    let (accounts, ids) = (&scene.ours.accounts, Vec::from_iter((0..700).rev()));
    let created = accounts.create_many(ids.iter().map(|&id| Account::new(id, id as i64))).await;
    let updated = accounts.update_many(&ids, |old| old.plus(1)).await;
    let read = scene.theirs.accounts.get_many(&ids).await;
    assert_eq!([created.len(), updated.len(), read.len()], [ids.len(); 3]);
    for (((id, created), updated), read) in ids.into_iter().zip(created).zip(updated).zip(read) {
        assert_eq!(created?.value, Account::new(id, id as i64));
        assert_eq!(updated.clone()?.value, Account::new(id, id as i64 + 1));
        assert_eq!(read?, Some(updated?));
    }
    Ok(())
}

pub async fn each_item_fails_by_itself(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    scene.seed(0).await?;
    scene.set_fields("account:9", &[("balance", "garbled")]).await;
    let created = accounts.create_many([6, 7].map(|id| Account::new(id, 0))).await;
    assert_eq!(kinds(&created), [None, Some(AlreadyExists)]);
    let updated = accounts.update_many(&[9, 8, 7], |old| old.plus(1)).await;
    assert_eq!(kinds(&updated), [Some(Unreadable), Some(NotFound), None]);
    assert_eq!(kinds(&accounts.get_many(&[9, 8, 7]).await), [Some(Unreadable), None, None]);
    let deleted = accounts.delete_many(&[9, 8, 7]).await;
    assert_eq!(deleted.into_iter().collect::<Result<Vec<_>>>()?, [true, false, true]);
    assert!(accounts.get_many(&[]).await.is_empty());
    Ok(())
}

pub async fn an_id_that_is_given_twice_is_handled_twice(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    scene.seed(0).await?;
    assert_eq!(kinds(&accounts.update_many(&[ID; 3], |old| old.plus(1)).await), [None; 3]);
    assert_eq!(scene.state().await?, (3, 4));
    for read in accounts.get_many(&[ID; 2]).await {
        assert_eq!(read?, scene.stored().await?);
    }
    let deleted = accounts.delete_many(&[ID; 2]).await;
    assert_ne!(deleted[0].clone()?, deleted[1].clone()?);
    Ok(())
}
