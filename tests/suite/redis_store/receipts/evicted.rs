//! A commit in doubt whose receipt is gone, so that only the entities can tell what became of it.

use cas_core::ErrorKind;
use cas_tests::Then;

use super::*;

in_both_modes!(
    its_own_version_proves_that_a_commit_was_applied,
    its_base_version_allows_a_retry_and_the_straggler_is_refused,
    any_other_version_leaves_the_outcome_unknown,
    a_receipt_evicted_between_commits_is_opened_again,
);

#[track_caller]
fn assert_unknown(result: Result<()>) {
    fails(result, ErrorKind::OutcomeUnknown, &["account:", "receipt"]);
}

/// An increment on the server knows neither the version that it replaces nor the one that it writes.
fn is_blind(mode: Mode, write: Write) -> bool {
    (mode, write) == (Mode::Script, Write::Increment)
}

async fn its_own_version_proves_that_a_commit_was_applied(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let evict = async |_: &Trap| case.evict_receipts().await;
        let (result, ()) = case.suffer(Fault::DropReply(Then::Cut), evict).await;
        // A delete leaves no version, and anyone could have done it.
        if write == Write::Delete || is_blind(mode, write) {
            assert_unknown(result);
        } else {
            result.unwrap();
        }
        case.assert_history(&[write]).await;
    }
}

async fn its_base_version_allows_a_retry_and_the_straggler_is_refused(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        let evict = async |trap: &Trap| {
            case.evict_receipts().await;
            trap.held().await
        };
        let (result, mut straggler) = case.suffer(Fault::Hold(Then::Cut), evict).await;
        // A create has no base version: the entity may have come and gone.
        let history = if write == Write::Create || is_blind(mode, write) {
            assert_unknown(result);
            vec![]
        } else {
            result.unwrap();
            vec![write]
        };
        straggler.deliver().await.unwrap();
        case.assert_history(&history).await;
    }
}

async fn any_other_version_leaves_the_outcome_unknown(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        // Either entity of a transaction could testify, so both are overwritten.
        let sequel = if write == Write::Transaction { write } else { write.sequel() };
        let overwrite_and_evict = async |_: &Trap| {
            case.rival_writes(sequel).await;
            case.evict_receipts().await;
        };
        assert_unknown(case.suffer(Fault::DropReply(Then::Cut), overwrite_and_evict).await.0);
        case.assert_history(&[write, sequel]).await;
    }
}

async fn a_receipt_evicted_between_commits_is_opened_again(mode: Mode) {
    for write in Write::ALL {
        let case = Case::start(mode, write).await;
        case.evict_receipts().await;
        write.run(&case.rig.store).await.unwrap();
        case.assert_history(&[write]).await;
    }
}

#[tokio::test]
async fn a_straggler_that_outlives_its_receipt_cannot_revive_it() {
    for write in Write::ALL {
        let case = Case::start(Mode::Script, write).await;
        let (result, mut straggler) = case.suffer(Fault::Hold(Then::Cut), Trap::held).await;
        result.unwrap();
        case.rival_writes(write.sequel()).await;
        case.evict_receipts().await;
        // The first copy opens the receipt, and the second finds it open.
        straggler.deliver().await.unwrap();
        straggler.deliver().await.unwrap();
        case.assert_history(&[write, write.sequel()]).await;
    }
}

#[tokio::test]
async fn a_lost_reply_to_opening_a_receipt_leaves_nothing_in_doubt() {
    let Rig { proxy, rival, .. } = &Rig::start(Mode::Script).await;
    let newcomer = Mode::Script.connect(&proxy.url()).await;
    let opens = |request: &cas_tests::Request| request.is_commit() && !commits_account_1(request);
    let trap = proxy.once(opens, Fault::DropReply(Then::Cut));
    assert_eq!(increment(&newcomer, 1).await.unwrap(), 1);
    assert_eq!((trap.times_fired(), balance(rival, 1).await), (1, Some(1)));
}
