//! What reaches the `metrics` facade and `tracing`.
//!
//! Each test has one thread, so what it installs for that thread sees the store's tasks too.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cas_core::{Error, ErrorKind, Fault, MemoryStore, Record, Result, Settings, Versioned};
use futures_util::StreamExt;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tracing::Level;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::FmtSpan;

const SECRET: &str = "hunter2";

#[derive(Versioned, Clone, Debug)]
struct Login {
    id: u64,
    password: String,
    uses: u32,
}

fn login(id: u64) -> Login {
    Login { id, password: SECRET.into(), uses: 0 }
}

/// Each series, as `name label=value ..`, with its count or its samples in milliseconds.
fn series(recorder: &DebuggingRecorder) -> BTreeMap<String, Vec<u64>> {
    let snapshot = recorder.snapshotter().snapshot().into_vec().into_iter();
    let series = snapshot.map(|(key, _, description, value)| {
        assert!(description.is_some(), "{key:?} has no description");
        let labels = key.key().labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let values = match value {
            DebugValue::Counter(count) => vec![count],
            DebugValue::Histogram(samples) => {
                samples.iter().map(|it| (it.0 * 1e3) as u64).collect()
            }
            DebugValue::Gauge(_) => panic!("{key:?} is a gauge"),
        };
        (format!("{}{}", key.key().name(), String::from_iter(labels)), values)
    });
    series.collect()
}

#[tokio::test(start_paused = true)]
async fn a_type_has_these_series_however_many_keys_it_has() -> Result<()> {
    let _tracing = Log::install();
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = MemoryStore::with_settings(Settings::default().namespace("shop"))?;
    let logins = store.repository::<Login>();
    logins.create_many([1, 2, 3].map(login)).await;
    let use_once = || logins.modify(&1, |login| login.uses += 1);
    tokio::try_join!(use_once(), use_once(), use_once())?;
    store.inject(Fault::Conflict);
    use_once().await?;
    store.inject(Fault::UnknownOutcome { applied: true });
    use_once().await.unwrap_err();
    logins.get(&2).await?;

    let expected = [
        ("cas_updates_total", vec![7]),
        ("cas_commits_total", vec![5]),
        ("cas_merged_calls_total", vec![2]),
        ("cas_conflicts_total", vec![1]),
        ("cas_retries_total", vec![1]),
        ("cas_resends_total", vec![0]),
        ("cas_unknown_outcomes_total", vec![1]),
        ("cas_read_duration_seconds", vec![0]),
        ("cas_write_duration_seconds", vec![0; 8]),
    ];
    let expected = expected.map(|(name, it)| (format!("{name} namespace=shop entity=login"), it));
    let mut expected = BTreeMap::from(expected);
    let errors = "cas_errors_total namespace=shop entity=login kind=outcome_unknown";
    expected.insert(errors.into(), vec![1]);
    assert_eq!(series(&recorder), expected);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_transaction_is_timed_from_its_start_under_a_label_of_its_own() -> Result<()> {
    let _tracing = Log::install();
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = MemoryStore::new();
    let slow = store.transaction(async |tx| {
        tokio::time::sleep(Duration::from_secs(2)).await;
        tx.create(login(1)).await
    });
    slow.await?;
    let series = series(&recorder);
    assert_eq!(series["cas_write_duration_seconds namespace= entity=_transaction"], [2000]);
    assert_eq!(series["cas_updates_total namespace= entity=login"], [0]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn writes_that_fail_in_an_outage_are_counted_and_are_no_reads() -> Result<()> {
    let _tracing = Log::install();
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = MemoryStore::new();
    let logins = store.repository::<Login>();
    store.inject(Fault::Outage(Duration::from_secs(3600)));
    logins.create(login(1)).await.unwrap_err();
    logins.put(login(1)).await.unwrap_err();
    logins.modify(&1, |login| login.uses += 1).await.unwrap_err();
    logins.increment(&1, Login::FIELDS.uses.plus(1)).await.unwrap_err();
    logins.delete(&1).await.unwrap_err();
    store.transaction(async |tx| tx.put(login(1)).await).await.unwrap_err();
    store.transaction_once("once", async |tx| tx.put(login(1)).await).await.unwrap_err();

    assert_eq!(Vec::from_iter(logins.stats().errors.iter()), [(ErrorKind::Unavailable, 5)]);
    assert_eq!(store.stats().errors.total(), 7);
    let series = series(&recorder);
    for (entity, calls) in [("login", 5), ("_transaction", 2)] {
        let of = |name, more| &series[&format!("{name} namespace= entity={entity}{more}")];
        assert_eq!(of("cas_errors_total", " kind=unavailable"), &[calls]);
        assert_eq!(of("cas_write_duration_seconds", "").len() as u64, calls);
        assert!(of("cas_read_duration_seconds", "").is_empty());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_error_that_a_caller_gets_is_counted_once_and_no_other_is() -> Result<()> {
    let _tracing = Log::install();
    let store = MemoryStore::new();
    let logins = store.repository::<Login>();
    let garble = || store.set_record(&"login:1".into(), Record::from_iter([("uses", "many")]));
    garble();
    logins.put(login(1)).await?;
    assert!(!logins.delete(&2).await?);
    let refusal = || Error::new(ErrorKind::Conflict, "the closure's own");
    logins.try_modify(&1, |_| Err::<(), _>(refusal())).await.unwrap_err();
    store.transaction(async |_| Err::<(), _>(refusal())).await.unwrap_err();
    assert_eq!(store.stats().errors.total(), 0);

    garble();
    logins.get(&1).await.unwrap_err();
    logins.scan().next().await.unwrap().unwrap_err();
    logins.watch(&1).next().await.unwrap().unwrap_err();
    store.transaction(async |tx| tx.modify(&2, |_: &mut Login| ()).await).await.unwrap_err();
    store.close().await;
    logins.get(&1).await.unwrap_err();
    let expected = [(ErrorKind::NotFound, 1), (ErrorKind::Unreadable, 3), (ErrorKind::Closed, 1)];
    assert_eq!(Vec::from_iter(store.stats().errors.iter()), expected);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_query_is_one_read_and_the_calls_of_the_library_are_none() -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    struct Tag {
        #[versioned(index)]
        id: u64,
    }
    let _tracing = Log::install();
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let tags = MemoryStore::new().repository::<Tag>();
    tags.create(Tag { id: 1 }).await?;
    tags.migrate().await?;
    tags.find(Tag::INDEXES.id.eq(1)).first().await?;
    tags.find(Tag::INDEXES.id.eq(1)).page(0).await.unwrap_err();
    let series = series(&recorder);
    assert_eq!(series["cas_read_duration_seconds namespace= entity=tag"].len(), 2);
    assert_eq!(series["cas_write_duration_seconds namespace= entity=tag"].len(), 1);
    assert_eq!(tags.stats().errors.of(ErrorKind::InvalidInput), 1);
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// Collects every event and the end of every span. Every test calls this, because `tracing` can
    /// cache for all threads that one of them has no interest in a call site.
    fn install() -> (Self, DefaultGuard) {
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(move || writer.clone());
        (log, tracing::subscriber::set_default(subscriber.finish()))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Updates login 1 after `conflicts` lost attempts.
async fn lose(store: &MemoryStore, conflicts: u32) -> Result<()> {
    (0..conflicts).for_each(|_| store.inject(Fault::Conflict));
    store.repository::<Login>().modify(&1, |login| login.uses += 1).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_badly_contended_key_is_named_at_most_once_a_second() -> Result<()> {
    let (log, _installed) = Log::install();
    let store = MemoryStore::new();
    store.repository().create(login(1)).await?;
    lose(&store, 2).await?;
    assert!(!log.text().contains("WARN"));

    lose(&store, 12).await?;
    lose(&store, 12).await?;
    tokio::time::advance(Duration::from_secs(1)).await;
    lose(&store, 12).await?;
    let text = log.text();
    let warnings = text.lines().filter(|line| line.contains("WARN"));
    let named = warnings.map(|line| {
        line.split_once("contended").is_some_and(|(_, fields)| fields.contains("login:1"))
    });
    assert_eq!(Vec::from_iter(named), [true; 2], "{text}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn spans_name_operation_and_key_and_nothing_holds_a_stored_value() -> Result<()> {
    let (log, _installed) = Log::install();
    let store = MemoryStore::new();
    let logins = store.repository::<Login>();
    logins.create(login(1)).await?;
    lose(&store, 12).await?;
    logins.increment(&1, Login::FIELDS.uses.plus(1)).await?;
    logins.update_locked(&1, async |old| Ok::<_, Error>(old)).await?;
    store.transaction(async |tx| tx.put(login(1)).await).await?;
    store
        .set_record(&"login:1".into(), Record::from_iter([("password", SECRET), ("uses", SECRET)]));
    let (error, found) = (logins.get(&1).await.unwrap_err(), logins.inspect(&1).await?);
    tracing::info!(?error, ?found, ?store, ?logins);

    let text = log.text();
    for operation in ["get", "apply", "apply_async", "increment"] {
        assert!(text.contains(&format!(r#"operation="{operation}" key="login:1""#)), "{text}");
    }
    assert!(text.contains(r#"operation="transaction""#), "{text}");
    let bytes = format!("{:?}", SECRET.as_bytes());
    assert!(!text.contains(SECRET) && !text.contains(&bytes), "{text}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_span_has_its_name_its_attempts_its_time_in_the_queue_and_its_error() -> Result<()> {
    let (log, _installed) = Log::install();
    let store = MemoryStore::new();
    let logins = store.repository::<Login>();
    let last_span = || log.text().lines().last().unwrap().to_owned();
    let assert_has = |span: String, parts: &[&str]| {
        assert!(parts.iter().all(|part| span.contains(part)), "{span}");
    };
    logins.create(login(1)).await?;
    assert_has(last_span(), &["cas.create{", r#"otel.name="create login""#, "attempts=1"]);
    lose(&store, 2).await?;
    assert_has(last_span(), &["cas.apply{", "attempts=3"]);
    assert!(!logins.delete(&2).await? && !log.text().contains("ERROR"));

    let slow = logins.update_locked(&1, async |old| {
        tokio::time::sleep(Duration::from_millis(300)).await;
        Ok::<_, Error>(old)
    });
    tokio::try_join!(slow, lose(&store, 0))?;
    assert_has(last_span(), &["cas.apply{", "queued_ms=300"]);

    let failed = &[r#"otel.status_code="ERROR""#, r#"error.type="already_exists""#];
    logins.create(login(1)).await.unwrap_err();
    assert_has(last_span(), failed);
    store.transaction(async |tx| tx.create(login(1)).await).await.unwrap_err();
    assert_has(last_span(), failed);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_span_or_warning_has_the_whole_of_a_long_id() -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    struct Session {
        id: String,
        views: u32,
    }
    let (log, _installed) = Log::install();
    let (store, cookie) = (MemoryStore::new(), "q3Zr8LmP0vXk27TbWy5NcA1d");
    let sessions = store.repository();
    store.transaction(async |tx| tx.put(Session { id: cookie.into(), views: 0 }).await).await?;
    (0..12).for_each(|_| store.inject(Fault::Conflict));
    sessions.modify(cookie, |session: &mut Session| session.views += 1).await?;
    sessions.scan().next().await.unwrap()?;

    let text = log.text();
    assert!(text.lines().any(|it| it.contains("WARN") && it.contains("session:q3Zr8L…")), "{text}");
    assert!(!text.contains(&cookie[6..]), "{text}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn scopes_add_no_series() -> Result<()> {
    let _tracing = Log::install();
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = MemoryStore::with_settings(Settings::default().namespace("shop"))?;
    for tenant in 0..1000 {
        store.scoped(&tenant.to_string())?.repository().create(login(1)).await?;
    }
    let series = series(&recorder);
    assert!(series.keys().all(|name| name.ends_with(" namespace=shop entity=login")), "{series:?}");
    assert_eq!(series["cas_updates_total namespace=shop entity=login"], [1000]);
    Ok(())
}
