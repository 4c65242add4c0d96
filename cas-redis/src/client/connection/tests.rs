use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join3;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep};

use super::channel::Channel;
use super::driver::Driven;
use super::login::Login;
use super::socket::Socket;
use crate::client::credentials::Credentials;
use crate::client::resp::{Commands, spelt};

const TIMEOUT: Duration = Duration::from_secs(1);

impl Socket for DuplexStream {
    fn is_quiet(&self) -> bool {
        true
    }
}

/// A connection, and the server's end of it.
fn connected() -> (Driven, DuplexStream) {
    let (client, server) = tokio::io::duplex(64);
    (Driven::new(client, TIMEOUT), server)
}

async fn ping(driven: &Driven) -> Result<Vec<String>, String> {
    let replies = driven.send(Commands::bare("PING"), TIMEOUT).await;
    replies.map(|replies| spelt(replies.iter())).map_err(|loss| loss.cause.to_string())
}

/// A command that does not fit the stream's buffer.
fn long() -> Commands {
    let mut long = Commands::with_capacity(0);
    long.begin("ECHO", 1).text("x".repeat(1000));
    long
}

async fn answer(server: &mut DuplexStream, pings: usize, replies: &str) {
    server.read_exact(&mut vec![0; pings * Commands::bare("PING").bytes.len()]).await.unwrap();
    server.write_all(replies.as_bytes()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_reply_to_a_caller_that_has_gone_reaches_no_other() {
    let (driven, mut server) = connected();
    assert!(ping(&driven).now_or_never().is_none());
    let (second, third, ()) =
        join3(ping(&driven), ping(&driven), answer(&mut server, 3, ":1\r\n:2\r\n:3\r\n")).await;
    assert_eq!([second.unwrap(), third.unwrap()], [["2"], ["3"]]);
}

#[tokio::test(start_paused = true)]
async fn what_the_server_says_unasked_is_nobodys_reply() {
    let (driven, mut server) = connected();
    let (first, ()) = tokio::join!(ping(&driven), answer(&mut server, 1, ":1\r\n-ERR idle\r\n"));
    assert_eq!(first.unwrap(), ["1"]);
    let _ = server.write_all(b":2\r\n").await;
    assert_eq!(ping(&driven).await.unwrap_err(), "the server spoke unasked");
}

#[tokio::test(start_paused = true)]
async fn every_caller_hears_why_the_connection_failed() {
    let (driven, mut server) = connected();
    let (first, second, ()) =
        join3(ping(&driven), ping(&driven), answer(&mut server, 2, "?\r\n")).await;
    assert_eq!(
        [first.unwrap_err(), second.unwrap_err()],
        ["the reply is not in the Redis protocol"; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_a_connection_closes_it_even_in_the_middle_of_a_write() {
    let (driven, mut server) = connected();
    assert!(driven.send(long(), TIMEOUT).now_or_never().is_none());
    server.read_u8().await.unwrap();
    drop(driven);
    assert!(server.read_to_end(&mut Vec::new()).await.unwrap() < 1000);
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_that_never_left_is_known_not_to_have() {
    let (driven, mut server) = connected();
    let hang_up = async move { server.read_u8().await.unwrap() };
    let (begun, queued, _) =
        join3(driven.send(long(), TIMEOUT), driven.send(long(), TIMEOUT), hang_up).await;
    let late = driven.send(long(), TIMEOUT).await;
    assert_eq!([begun, queued, late].map(|it| it.err().unwrap().maybe_sent), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_transfer_that_makes_progress_takes_as_long_as_it_needs() {
    let (driven, mut server) = connected();
    let trickle = async {
        for piece in long().bytes.chunks(64) {
            sleep(TIMEOUT / 2).await;
            server.read_exact(&mut vec![0; piece.len()]).await.unwrap();
        }
        for byte in b"+a slow reply\r\n" {
            sleep(TIMEOUT / 2).await;
            server.write_u8(*byte).await.unwrap();
        }
    };
    let (replies, ()) = tokio::join!(driven.send(long(), TIMEOUT), trickle);
    assert_eq!(spelt(replies.unwrap().iter()), ["'a slow reply'"]);
}

#[tokio::test(start_paused = true)]
async fn silence_counts_from_the_request_and_later_requests_do_not_excuse_it() {
    let (driven, mut server) = connected();
    for _ in 0..2 {
        tokio::join!(ping(&driven), answer(&mut server, 1, ":1\r\n")).0.unwrap();
        sleep(10 * TIMEOUT).await;
    }
    let began = Instant::now();
    let swallow = async { server.read_to_end(&mut Vec::new()).await.unwrap() };
    let follow = async {
        sleep(TIMEOUT / 2).await;
        ping(&driven).await
    };
    let (first, second, _) = join3(ping(&driven), follow, swallow).await;
    assert_eq!([first.unwrap_err(), second.unwrap_err()], ["no reply in time"; 2]);
    assert_eq!(began.elapsed(), TIMEOUT);
}

/// Logs in to a server that expects each command of `script` in turn and gives the reply beside it.
async fn logged_in(
    credentials: Option<Credentials>,
    script: &[(&str, &str)],
) -> Result<(), String> {
    let (driven, mut server) = connected();
    let channel = Arc::new(Channel::Own(driven));
    let login = Login { channel, place: "proxy:6379".to_owned(), patience: TIMEOUT };
    let serve = async move {
        for (command, reply) in script {
            let expected =
                redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).get_packed_command();
            let mut received = vec![0; expected.len()];
            server.read_exact(&mut received).await.unwrap();
            assert_eq!(received, expected);
            server.write_all(format!("{reply}\r\n").as_bytes()).await.unwrap();
        }
    };
    tokio::join!(login.run(credentials.as_ref(), 0, "PING"), serve)
        .0
        .map_err(|error| error.message().to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_knows_no_user_names_and_denies_ping_is_logged_in_to() {
    let script = [
        ("AUTH default secret", "-ERR wrong number of arguments for 'auth' command"),
        ("AUTH secret", "+OK"),
        ("PING", "-NOPERM"),
        ("PING", "-NOPERM"),
    ];
    assert_eq!(logged_in(Some(Credentials::new(Some("default"), "secret")), &script).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_refused_password_is_not_repeated() {
    let refused =
        logged_in(Some(Credentials::new(None, "secret")), &[("AUTH secret", "-ERR not 'secret'")])
            .await;
    assert_eq!(refused.unwrap_err(), "proxy:6379 refused the user name or password");
}

#[tokio::test(start_paused = true)]
async fn a_parting_word_fails_the_login_and_is_passed_on() {
    let refused = logged_in(None, &[("PING", "-ERR max number of clients reached")]).await;
    assert!(refused.unwrap_err().ends_with("max number of clients reached"));
}
