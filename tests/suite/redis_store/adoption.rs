//! Keys of other types, and tenants, as only a real server shows them.

use cas_core::{Change, ErrorKind, Expiry, Repository};
use cas_tests::Server;
use futures_util::future::try_join_all;

use super::rig::*;

in_both_modes!(only_delete_changes_a_key_of_any_other_type);

async fn only_delete_changes_a_key_of_any_other_type(mode: Mode) {
    let server = Server::start().await;
    let store = mode.connect(&server.url()).await;
    let (accounts, account) = (store.repository::<Account>(), || Account::empty(1));
    for command in ["SET", "LPUSH", "SADD"] {
        // The store remembers the entity that was there before.
        let version = accounts.create(account()).await.unwrap().version;
        server.run(&["DEL", "account:1"]).await;
        server.run(&[command, "account:1", "text"]).await;
        server.run(&["EXPIRE", "account:1", "600"]).await;
        let theirs: Vec<u8> = server.query(&["DUMP", "account:1"]).await;

        fails(accounts.put(account()).await, ErrorKind::Unreadable, &["WRONGTYPE", "`delete`"]);
        let writes = [
            accounts.put_many([account()]).await.remove(0).map(drop),
            accounts.create(account()).await.map(drop),
            accounts.compare_and_swap(&version, account()).await.map(drop),
            accounts.upsert_with(&1, |_| account()).await.map(drop),
            accounts.apply_blind(&1, Change::write(account())).await.map(drop),
            accounts.set_expiry(&1, Expiry::Never).await.map(drop),
            increment(&store, 1).await.map(drop),
            store.transaction(async |tx| tx.put(account()).await).await,
        ];
        for write in writes {
            fails(write, ErrorKind::Unreadable, &["WRONGTYPE"]);
        }
        fails(accounts.delete_if(&1, &version).await, ErrorKind::Conflict, &[]);
        assert_eq!(accounts.migrate().await.unwrap().rewritten, 0);
        assert_eq!(server.query::<Vec<u8>>(&["DUMP", "account:1"]).await, theirs);
        assert!(expires(&server, "account:1").await);

        assert!(!accounts.inspect(&1).await.unwrap().unwrap().is_hash);
        assert!(accounts.delete(&1).await.unwrap());
        assert!(keys(&server, "account:*").await.is_empty());
    }
}

#[tokio::test]
async fn scopes_share_the_connection_and_the_batches_of_their_store() {
    let server = Server::start().await;
    let store = Mode::Script.connect(&server.url()).await;
    open_accounts(&store, [1]).await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    let connections = async || server.query::<String>(&["CLIENT", "LIST"]).await.lines().count();
    let before = connections().await;

    let tenants: Vec<_> =
        (0..500).map(|n| store.scoped(&n.to_string()).unwrap().repository()).collect();
    try_join_all(tenants.iter().map(|it| it.create(Account::empty(1)))).await.unwrap();
    assert!(connections().await <= before + 1);
    assert_eq!(keys(&server, "_scope:*:account:1").await.len(), 500);
    let stats = server.info::<String>("cmdstat_evalsha").await.unwrap();
    let calls: u32 = stats.trim_start_matches("calls=").split(',').next().unwrap().parse().unwrap();
    assert!(calls <= 50, "500 creates took {calls} script calls");
}
