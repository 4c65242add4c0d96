//! Groups, delayed messages and dead letters that release 0.2.0 left behind.

use std::collections::BTreeMap;

use cas_core::{DeadLetter, Delivery, ErrorKind, StoreHandle};
use cas_tests::Server;
use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::program::{beside_released, tallies};
use super::shop::{GROUP, JOBS, Site, finish, publish};
use crate::redis_store::rig::{Mode, PATIENT, fails, keys};

in_both_modes!(
    its_group_goes_on_with_unread_and_pending_messages,
    its_delayed_messages_come_when_they_are_due,
    its_dead_letters_are_listed_and_replayed,
    a_job_that_both_builds_hold_has_one_effect,
);

/// The next `count` jobs, by their messages.
async fn take(store: &StoreHandle, count: usize) -> BTreeMap<u64, Delivery<u64>> {
    let (mut consumer, mut jobs) = (store.consumer(&JOBS, GROUP), BTreeMap::new());
    for _ in 0..count {
        let job = timeout(PATIENT, consumer.next()).await.expect("a job comes").unwrap();
        assert!(jobs.insert(job.message, job).is_none(), "a job came twice");
    }
    consumer.close().await.unwrap();
    jobs
}

/// The numbers of messages that are due, that are delayed, and that are dead letters.
async fn backlog(store: &StoreHandle) -> [u64; 3] {
    let backlog = store.backlog(&JOBS, GROUP).await.unwrap();
    [backlog.messages, backlog.delayed, backlog.dead_letters]
}

/// Makes the pending messages an hour old, in place of a wait. Their owners and counts stay.
async fn age_pending(server: &Server, store: &StoreHandle) {
    for stream in store.outbox_keys(&JOBS) {
        let pending: Vec<(String, String, u64, u64)> =
            server.query(&["XPENDING", stream.as_str(), GROUP, "-", "+", "100"]).await;
        for (id, owner, ..) in pending {
            let claim = ["XCLAIM", stream.as_str(), GROUP, &owner, "0", &id];
            server.run(&[&claim[..], &["IDLE", "3600000", "JUSTID"]].concat()).await;
        }
    }
}

async fn its_group_goes_on_with_unread_and_pending_messages(mode: Mode) {
    for site in Site::ALL {
        let (server, mut old, store) = beside_released(mode, site).await;
        old.run("publish 0");
        let pending_id = old.ask("take");
        (1..=20).for_each(|id| old.run(&format!("publish {id}")));
        old.run("work 10");
        (21..=24).for_each(|id| old.run(&format!("publish {id}")));
        drop(old);

        // Release 0.2.0 has not counted a delivery of what it read ahead and gave back.
        for job in take(&store, 14).await.values() {
            assert_eq!((job.deliveries, job.message != 0), (1, true), "{job:?}");
            finish(&store, job).await.unwrap();
        }
        age_pending(&server, &store).await;
        let pending = &take(&store, 1).await[&0];
        assert_eq!((pending.id(), pending.deliveries), (pending_id, 2));
        finish(&store, pending).await.unwrap();

        assert_eq!(tallies(&store).await, (0..=24).map(|id| (id, 1)).collect());
        assert_eq!(backlog(&store).await, [0; 3]);
    }
}

async fn its_delayed_messages_come_when_they_are_due(mode: Mode) {
    for site in Site::ALL {
        let (server, mut old, store) = beside_released(mode, site).await;
        for request in ["publish 1 1", "publish 2 20", "publish 3 3600000"] {
            old.run(request);
        }
        drop(old);
        assert_eq!(backlog(&store).await, [0, 3, 0]);
        for job in take(&store, 2).await.values() {
            finish(&store, job).await.unwrap();
        }
        assert_eq!(tallies(&store).await, [(1, 1), (2, 1), (3, 0)].into());
        assert_eq!(backlog(&store).await, [0, 1, 0]);

        // This stands for the hour that the last one has to wait.
        let schedule = &keys(&server, "*delayed:jobs").await[0];
        let [member]: [String; 1] = server.query(&["ZRANGE", schedule, "0", "-1"]).await;
        server.run(&["ZINCRBY", schedule, "-3600000", &member]).await;
        finish(&store, &take(&store, 1).await[&3]).await.unwrap();
        assert_eq!(backlog(&store).await, [0; 3]);
    }
}

async fn its_dead_letters_are_listed_and_replayed(mode: Mode) {
    for site in Site::ALL {
        let (server, mut old, store) = beside_released(mode, site).await;
        let ids = ["publish 1", "publish 2 1", "publish 3"].map(|request| {
            old.run(request);
            old.ask("take")
        });
        age_pending(&server, &store).await;
        server.run(&["XADD", store.outbox_keys(&JOBS)[0].as_str(), "*", "value", "[]"]).await;
        old.run("bury 4");
        old.run("replay 3");
        drop(old);

        let mut letters: Vec<DeadLetter<u64>> =
            store.dead_letters(&JOBS, GROUP).try_collect().await.unwrap();
        letters.sort_by(|a, b| a.body().cmp(b.body()));
        let [first, delayed, undecodable] = &letters[..] else { panic!("{letters:?}") };
        for (letter, id) in [(first, 1), (delayed, 2)] {
            assert_eq!((letter.message.as_ref().unwrap(), letter.deliveries), (&id, 1));
            assert_eq!(letter.reason, "it was never acknowledged");
            assert!(letter.replay().await.unwrap());
        }
        assert_eq!((undecodable.body(), undecodable.message.is_err()), (&b"[]"[..], true));
        assert!(undecodable.discard().await.unwrap());

        for (job, id) in take(&store, 3).await.values().zip(ids) {
            assert_eq!((job.id(), job.deliveries), (id, 1));
            finish(&store, job).await.unwrap();
        }
        assert_eq!(tallies(&store).await, [(1, 1), (2, 1), (3, 1)].into());
        assert_eq!(backlog(&store).await, [0; 3]);
    }
}

async fn a_job_that_both_builds_hold_has_one_effect(mode: Mode) {
    let (server, mut old, store) = beside_released(mode, Site::Root).await;
    for (id, old_is_first) in [(1, true), (2, false)] {
        publish(&store, id, None).await.unwrap();
        let theirs = old.ask("take");
        age_pending(&server, &store).await;
        let ours = &take(&store, 1).await[&id];
        assert_eq!(ours.id(), theirs);
        if old_is_first {
            old.run("finish");
            fails(finish(&store, ours).await, ErrorKind::AlreadyAcknowledged, &[]);
        } else {
            finish(&store, ours).await.unwrap();
            assert_eq!(old.ask("finish"), "AlreadyAcknowledged");
        }
    }
    assert_eq!(tallies(&store).await, [(1, 1), (2, 1)].into());
}
