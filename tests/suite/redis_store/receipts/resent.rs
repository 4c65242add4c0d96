//! Lost, late and repeated requests and replies, with the receipt in place.

use cas_core::{Error, ErrorKind};
use cas_tests::{Answer, Then, eventually};
use redis::Value;

use super::*;
use crate::redis_store::load::Load;

in_both_modes!(
    a_lost_reply_is_still_a_success_after_another_write,
    a_lost_request_is_applied_once,
    a_late_request_changes_nothing,
    a_delete_that_outlives_its_call_spares_a_newer_entity,
    a_conflict_whose_reply_is_lost_is_still_a_conflict,
    a_refused_resend_does_not_settle_a_commit_in_doubt,
    a_commit_in_doubt_at_its_deadline_is_an_unknown_outcome,
    sums_are_exact_while_replies_are_lost,
);

async fn a_lost_reply_is_still_a_success_after_another_write(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let sequel = async |_: &Trap| case.rival_writes(write.sequel()).await;
        case.suffer(Fault::DropReply(Then::Cut), sequel).await.0.unwrap();
        case.assert_history(&[write, write.sequel()]).await;
        assert!(case.rig.store.stats().resends > 0);
    }
}

async fn a_lost_request_is_applied_once(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let untouched = async |_: &Trap| case.assert_history(&[]).await;
        case.suffer(Fault::DropRequest(Then::Cut), untouched).await.0.unwrap();
        case.assert_history(&[write]).await;
    }
}

async fn a_late_request_changes_nothing(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let (result, mut late) = case.suffer(Fault::Hold(Then::Cut), Trap::held).await;
        result.unwrap();
        case.rival_writes(write.sequel()).await;
        late.deliver().await.unwrap();
        case.assert_history(&[write, write.sequel()]).await;
    }
}

#[tokio::test]
async fn a_straggler_is_refused_once_its_receipt_has_moved_on() {
    for write in Write::ALL {
        let case = Case::start(Mode::Script, write).await;
        let (result, mut straggler) = case.suffer(Fault::Hold(Then::Cut), Trap::held).await;
        result.unwrap();
        write.sequel().run(&case.rig.store).await.unwrap();
        straggler.deliver().await.unwrap();
        case.assert_history(&[write, write.sequel()]).await;
    }
}

#[tokio::test]
async fn a_request_delivered_twice_gets_the_first_answer() {
    for write in Write::ALL {
        let case = Case::start(Mode::Script, write).await;
        case.suffer(Fault::Duplicate(Answer::Second), async |_| ()).await.0.unwrap();
        case.assert_history(&[write]).await;
    }
}

/// The caller changes its mind, so no later write is there to abort the first `EXEC`.
#[tokio::test]
async fn an_exec_that_was_found_not_to_have_run_can_never_run() {
    let Rig { proxy, store, .. } = &Rig::start(Mode::Watch).await;
    let trap = proxy.once(commits_account_1, Fault::Hold(Then::Cut));
    let accounts = store.repository::<Account>();
    let refusal = accounts.try_update_with(&1, |old| match trap.times_fired() {
        0 => Ok(old.credited()),
        _ => Err(Error::new(ErrorKind::InvalidInput, "no longer wanted")),
    });
    fails(refusal.await, ErrorKind::InvalidInput, &["no longer wanted"]);
    assert_eq!(trap.held().await.deliver().await.unwrap(), Value::Nil);
    assert_eq!(balance(store, 1).await, Some(0));
}

async fn a_conflict_whose_reply_is_lost_is_still_a_conflict(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let winner = if write == Write::Create { Write::Create } else { Write::Update };
        let lose = async |trap: &Trap| {
            case.rival_writes(winner).await;
            trap.held().await.deliver().await.unwrap();
        };
        let (result, ()) = case.suffer(Fault::Hold(Then::Cut), lose).await;
        if write == Write::Create {
            fails(result, ErrorKind::AlreadyExists, &["account:1"]);
            case.assert_history(&[winner]).await;
        } else {
            result.unwrap();
            case.assert_history(&[winner, write]).await;
        }
    }
}

async fn a_refused_resend_does_not_settle_a_commit_in_doubt(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let Rig { server, proxy, .. } = &case.rig;
        let refuse_resends = async |trap: &Trap| {
            server.run(&["ACL", "SETUSER", "default", "-evalsha", "-getex"]).await;
            proxy.reset_counts();
            trap.release();
            let tries = || proxy.count("EVALSHA") + proxy.count("GETEX");
            eventually("a resend has been refused", || async { tries() >= 2 }).await;
            server.run(&["ACL", "SETUSER", "default", "+@all"]).await;
        };
        case.suffer(Fault::DropReply(Then::Cut), refuse_resends).await.0.unwrap();
        case.assert_history(&[write]).await;
    }
}

async fn a_commit_in_doubt_at_its_deadline_is_an_unknown_outcome(mode: Mode) {
    let Rig { proxy, store, rival, .. } = &Rig::start(mode).await;
    let _trap = proxy.once_then_freeze(commits_account_1, Fault::DropReply(Then::Cut));
    let result = loop {
        // On a busy machine the deadline can pass before the commit is sent.
        match credit(&hasty(store), 1).await {
            Err(error) if error.kind() == ErrorKind::Timeout => {}
            result => break result,
        }
    };
    fails(result, ErrorKind::OutcomeUnknown, &["account:1", "may have been written"]);
    assert_eq!(store.stats().unknown_outcomes, 1);
    assert!(matches!(balance(rival, 1).await, Some(0 | 1)));
}

async fn a_delete_that_outlives_its_call_spares_a_newer_entity(mode: Mode) {
    let Rig { proxy, store, rival, .. } = &Rig::start(mode).await;
    let trap = proxy.once_then_freeze(commits_account_1, Fault::Hold(Then::Silence));
    // On a busy machine the deadline can pass before the commit is sent.
    while hasty(store).repository::<Account>().delete(&1).await.unwrap_err().kind()
        == ErrorKind::Timeout
    {}
    let mut straggler = trap.held().await;
    Write::Delete.run(rival).await.unwrap();
    Write::Create.run(rival).await.unwrap();
    straggler.deliver().await.unwrap();
    assert_eq!(balance(rival, 1).await, Some(0));
}

async fn sums_are_exact_while_replies_are_lost(mode: Mode) {
    let Rig { proxy, store, rival, .. } = Rig::start(mode).await;
    let mut commits = 0;
    let trap = proxy.always(move |request| {
        commits += u32::from(request.is_commit());
        (request.is_commit() && commits % 7 == 0).then_some(Fault::DropReply(Then::Cut))
    });
    let load = Load::start(&[store, mode.connect(&proxy.url()).await, rival], &[3, 4]).await;
    while trap.times_fired() < 50 {
        load.progress().await;
    }
    load.assert_exact().await;
}

/// A late copy of the request could otherwise still run it.
#[tokio::test]
async fn a_request_that_wrote_nothing_is_not_answered_without_its_receipt() {
    let Rig { server, store, .. } = &Rig::start(Mode::Script).await;
    server.run(&["ACL", "SETUSER", "default", "-set"]).await;
    let audit = store.transaction(async |tx| {
        Ok::<_, cas_core::Error>((tx.get::<Account>(&1).await?, tx.get::<Account>(&2).await?))
    });
    fails(audit.await, cas_core::ErrorKind::Rejected, &["account:"]);
}
