use std::time::{Duration, Instant};

use cas_tests::{Answer, Fault, Proxy, Request, Server, Then};
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncTypedCommands, Client, RedisResult, Value};
use tokio::time::timeout;

/// How long to watch for a reply that must not come.
const A_WHILE: Duration = Duration::from_millis(50);

async fn start() -> (Server, Proxy, MultiplexedConnection) {
    let server = Server::start().await;
    let proxy = Proxy::start(&server).await;
    let connection = connect(proxy.url()).await.unwrap();
    (server, proxy, connection)
}

async fn connect(url: String) -> RedisResult<MultiplexedConnection> {
    super::open(&Client::open(url)?).await
}

async fn increment(connection: &MultiplexedConnection) -> RedisResult<u32> {
    redis::cmd("INCR").arg("counter").query_async(&mut connection.clone()).await
}

fn is_increment(request: &Request) -> bool {
    request.name() == "INCR" && request.contains("count")
}

async fn counter(server: &Server) -> u32 {
    server.query::<Option<u32>>(&["GET", "counter"]).await.unwrap_or(0)
}

#[tokio::test]
async fn a_dropped_reply_was_run_and_a_dropped_request_was_not() {
    for (fault, runs) in [(Fault::DropReply(Then::Cut), 1), (Fault::DropRequest(Then::Cut), 0)] {
        let (server, proxy, connection) = start().await;
        let trap = proxy.once(is_increment, fault);
        assert!(increment(&connection).await.is_err());
        assert_eq!((trap.times_fired(), proxy.count("incr"), counter(&server).await), (1, 1, runs));
    }
}

#[tokio::test]
async fn a_duplicate_runs_twice_and_is_answered_once() {
    let (_server, proxy, connection) = start().await;
    for (answer, reply) in [(Answer::First, 1), (Answer::Second, 4)] {
        let _trap = proxy.once(is_increment, Fault::Duplicate(answer));
        assert_eq!(increment(&connection).await.unwrap(), reply);
    }
    assert_eq!(increment(&connection).await.unwrap(), 5);
}

#[tokio::test]
async fn a_stall_lasts_until_released() {
    for (fault, runs) in [(Fault::StallRequest, 0), (Fault::StallReply, 1)] {
        let (server, proxy, connection) = start().await;
        let trap = proxy.once(is_increment, fault);
        let mut call = std::pin::pin!(increment(&connection));
        assert!(timeout(A_WHILE, &mut call).await.is_err());
        trap.fired().await;
        assert_eq!(counter(&server).await, runs);
        trap.release();
        assert_eq!(call.await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_freeze_lets_the_test_act_before_the_resend() {
    let (server, proxy, connection) = start().await;
    let trap = proxy.once_then_freeze(is_increment, Fault::DropReply(Then::Cut));
    increment(&connection).await.unwrap_err();

    let mut resend = std::pin::pin!(async { increment(&connect(proxy.url()).await?).await });
    assert!(timeout(A_WHILE, &mut resend).await.is_err());
    server.run(&["SET", "counter", "10"]).await;
    trap.release();
    assert_eq!(resend.await.unwrap(), 11);
}

#[tokio::test]
async fn a_held_transaction_arrives_whole_and_still_watched() {
    let (server, proxy, mut connection) = start().await;
    let trap = proxy.once(Request::is_commit, Fault::Hold(Then::Cut));
    redis::cmd("WATCH").arg("counter").exec_async(&mut connection).await.unwrap();
    redis::pipe().atomic().incr("counter", 1).exec_async(&mut connection).await.unwrap_err();

    let mut held = trap.held().await;
    server.run(&["SET", "counter", "10"]).await;
    assert_eq!(held.deliver().await.unwrap(), Value::Nil);
    assert_eq!(held.deliver().await.unwrap(), Value::Array(vec![Value::Int(11)]));
}

#[tokio::test]
async fn outages_last_until_healed() {
    let (_server, proxy, connection) = start().await;
    proxy.black_hole();
    assert!(timeout(A_WHILE, increment(&connection)).await.is_err());
    assert!(timeout(A_WHILE, connect(proxy.url())).await.is_err());

    proxy.refuse_connections().await;
    proxy.kill_connections();
    assert!(increment(&connection).await.is_err());
    assert!(connect(proxy.url()).await.is_err());

    proxy.heal().await;
    assert_eq!(increment(&connect(proxy.url()).await.unwrap()).await.unwrap(), 1);
}

#[tokio::test]
async fn latency_delays_every_call_without_queueing_them() {
    let (_server, proxy, connection) = start().await;
    proxy.set_latency(A_WHILE);
    let started = Instant::now();
    let calls = join_all((0..1000).map(|_| increment(&connection))).await;
    assert!(calls.iter().all(Result::is_ok));
    assert!((A_WHILE..A_WHILE * 200).contains(&started.elapsed()));
}

#[tokio::test]
async fn megabytes_that_look_like_resp_pass_unharmed() {
    let (_server, proxy, _) = start().await;
    let mut connection = connect(proxy.url() + "?protocol=resp3").await.unwrap();
    let value = b"\xff\r\n*2\r\n$5\r\n".repeat(500_000);
    connection.hset("key", "field", &value).await.unwrap();
    let read = redis::cmd("HGETALL").arg("key").query_async(&mut connection).await;
    assert!(read == Ok(vec![("field".to_owned(), value)]));
}

#[tokio::test]
async fn no_fault_gives_a_caller_the_reply_of_another() {
    let (_server, proxy, _) = start().await;
    let faults = [
        Fault::DropRequest(Then::Cut),
        Fault::DropReply(Then::Cut),
        Fault::Hold(Then::Cut),
        Fault::DelayRequest(Duration::from_millis(1)),
        Fault::DelayReply(Duration::from_millis(1)),
        Fault::Duplicate(Answer::First),
        Fault::Duplicate(Answer::Second),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    let trap = proxy.always(move |request| {
        random.choice(faults).filter(|_| request.contains("call") && random.u8(..20) == 0)
    });

    let mut answered = 0;
    while trap.times_fired() < 200 {
        let connection = connect(proxy.url()).await.unwrap();
        let echo = async |number: u32| {
            let mut pipeline = redis::pipe();
            if number.is_multiple_of(3) {
                pipeline.atomic();
            }
            pipeline.cmd("ECHO").arg(format!("call {number}"));
            let (reply,): (String,) = pipeline.query_async(&mut connection.clone()).await.ok()?;
            Some((number, reply))
        };
        for (number, reply) in join_all((0..100).map(echo)).await.into_iter().flatten() {
            assert_eq!(reply, format!("call {number}"));
            answered += 1;
        }
    }
    assert!(answered > 1000);
}
