use bytes::BytesMut;
use fastrand::Rng;
use redis::{Pipeline, Value};

use super::decoder::{MAX_KEPT, MAX_REPLY};
use super::{Commands, Decoder, List, Replies, Reply, Wanted};

/// One reply of each kind, with strings of every length of length, and strings that look like RESP.
fn sample() -> (Vec<u8>, usize) {
    let mut bytes = b"+OK\r\n-ERR no such thing\r\n:-9223372036854775808\r\n$-1\r\n*-1\r\n*0\r\n\
        *3\r\n*2\r\n*0\r\n$4\r\n\r\n:1\r\n-WRONGTYPE nested\r\n$0\r\n\r\n*4\r\n"
        .to_vec();
    for length in [9, 10, 99, 100] {
        bytes.extend(format!("${length}\r\n{}\r\n", "\n".repeat(length)).bytes());
    }
    (bytes, 8)
}

pub fn spelt(list: List<'_>) -> Vec<String> {
    let spell = |reply| match reply {
        Reply::Nil => "nil".to_owned(),
        Reply::Integer(number) => number.to_string(),
        Reply::Text(text) => format!("'{}'", text.escape_ascii()),
        Reply::Error(text) => format!("!{}", text.escape_ascii()),
        Reply::List(items) => format!("[{}]", spelt(items).join(" ")),
    };
    list.map(spell).collect()
}

fn spelt_by_redis_rs(mut bytes: &[u8], count: usize) -> Vec<String> {
    let mut parser = redis::Parser::new();
    let values: Vec<Value> = (0..count).map(|_| parser.parse_value(&mut bytes).unwrap()).collect();
    spelt(Replies::from(values).iter())
}

fn decoded(bytes: &[u8]) -> std::io::Result<Option<Replies>> {
    Decoder::default().decode(&mut bytes.into(), Wanted::all(1))
}

#[test]
fn replies_read_as_redis_rs_reads_them_however_they_are_cut_up() {
    let (bytes, count) = sample();
    let expected = spelt_by_redis_rs(&bytes, count);
    assert_eq!(expected[6], r"[[[] '\r\n:1'] !WRONGTYPE nested '']");

    for size in 1..=bytes.len() {
        let (mut decoder, mut buffer) = (Decoder::default(), BytesMut::new());
        let mut pieces: Vec<_> = bytes.chunks(size).collect();
        let last = [pieces.pop().unwrap(), b":7"].concat();
        for piece in pieces {
            buffer.extend_from_slice(piece);
            assert!(decoder.decode(&mut buffer, Wanted::all(count)).unwrap().is_none());
        }
        buffer.extend(last);
        assert_eq!(
            spelt(decoder.decode(&mut buffer, Wanted::all(count)).unwrap().unwrap().iter()),
            expected
        );
        assert_eq!(buffer, ":7");
    }
}

#[test]
fn what_is_not_resp2_is_refused() {
    let endless = "+".repeat(100_000);
    for bytes in [
        "HTTP/1.1 400 Bad Request\r\n",
        "\r\n",
        "+OK\n",
        "$2\r\nabc\r\n",
        "$-2\r\n",
        "*x\r\n",
        "*99999999999\r\n",
        ":9223372036854775808\r\n",
        &endless,
    ] {
        assert!(decoded(bytes.as_bytes()).is_err(), "{:.30}", bytes.escape_debug().to_string());
    }
}

/// A reply of any kind, nested up to `depth` lists deep.
fn random_reply(random: &mut Rng, depth: u32, bytes: &mut Vec<u8>) {
    match random.u32(..5 + depth.min(2)) {
        0 => bytes.extend(b"$-1\r\n"),
        1 => bytes.extend(format!(":{}\r\n", random.i64(..) >> random.u32(..64)).bytes()),
        2 => bytes.extend(format!("-ERR {}\r\n", random.u32(..)).bytes()),
        3 | 4 => {
            let length = random.usize(..150) >> random.u32(..5);
            bytes.extend(format!("${length}\r\n").bytes());
            bytes.extend((0..length).map(|_| *random.choice(b"$*:+-019\r\n\xff").unwrap()));
            bytes.extend(b"\r\n");
        }
        _ => {
            let length = random.usize(..5);
            bytes.extend(format!("*{length}\r\n").bytes());
            (0..length).for_each(|_| random_reply(random, depth - 1, bytes));
        }
    }
}

fn random_replies(random: &mut Rng) -> (Vec<u8>, usize) {
    let (mut bytes, count) = (Vec::new(), random.usize(1..5));
    (0..count).for_each(|_| random_reply(random, 4, &mut bytes));
    (bytes, count)
}

/// Hands `bytes` to a decoder in pieces of random sizes.
fn decoded_in_pieces(random: &mut Rng, mut bytes: &[u8], count: usize) -> Option<Replies> {
    let (mut decoder, mut buffer) = (Decoder::default(), BytesMut::new());
    while !bytes.is_empty() {
        buffer.extend_from_slice(bytes.split_off(..random.usize(1..=bytes.len().min(40)))?);
        if let Some(replies) = decoder.decode(&mut buffer, Wanted::all(count)).ok()? {
            return Some(replies);
        }
    }
    None
}

#[test]
fn random_replies_read_as_redis_rs_reads_them() {
    let mut random = Rng::with_seed(5);
    for _ in 0..3000 {
        let (bytes, count) = random_replies(&mut random);
        let ours = decoded_in_pieces(&mut random, &bytes, count).unwrap();
        assert_eq!(spelt(ours.iter()), spelt_by_redis_rs(&bytes, count));
    }
}

#[test]
fn garbled_replies_cause_no_panic_and_read_the_same_however_they_are_cut_up() {
    let mut random = Rng::with_seed(6);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let (mut bytes, count) = random_replies(&mut random);
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..bytes.len());
            match random.u32(..4) {
                0 => _ = bytes.remove(place),
                1 => _ = bytes.splice(place..place, random.u64(..).to_string().bytes()),
                _ => bytes[place] = *random.choice(b"$*:+-0129\r\n").unwrap(),
            }
        }
        let whole = Decoder::default().decode(&mut bytes[..].into(), Wanted::all(count));
        let (whole, cut) = (whole.ok().flatten(), decoded_in_pieces(&mut random, &bytes, count));
        assert_eq!(whole.as_ref().map(|it| spelt(it.iter())), cut.map(|it| spelt(it.iter())));
        if let Some(replies) = whole {
            assert_eq!(replies.iter().count(), count);
            replies.iter().filter_map(Reply::pairs).flatten().for_each(drop);
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "only {accepted} were accepted");
}

#[test]
fn a_reply_that_announces_more_than_the_limit_is_refused_at_once() {
    for header in [format!("${MAX_REPLY}0\r\n"), format!("*2\r\n*{MAX_REPLY}\r\n")] {
        let error = decoded(header.as_bytes()).err().expect(&header);
        assert_eq!(error.to_string(), "a reply is larger than the limit of 320 MiB");
    }
    let largest_entity = format!("*2\r\n$1\r\na\r\n${}\r\n", 256 << 20);
    assert!(decoded(largest_entity.as_bytes()).unwrap().is_none());
}

#[test]
fn the_limit_holds_for_each_reply_and_for_all_its_parts_together() {
    let string = format!("${}\r\n{}\r\n", 8 << 20, "x".repeat(8 << 20));
    let strings_taken = |header: &str, count| {
        let (mut decoder, mut buffer) = (Decoder::default(), BytesMut::from(header));
        let mut take = |_: &u32| {
            buffer.extend_from_slice(string.as_bytes());
            decoder.decode(&mut buffer, Wanted::all(count)).is_ok()
        };
        (0..42).take_while(&mut take).count()
    };
    assert_eq!(strings_taken("*1000\r\n", 1), 39);
    assert_eq!(strings_taken("", 1000), 42);
}

#[test]
fn only_a_list_of_strings_in_twos_is_a_hash() {
    let pairs =
        |bytes: &[u8]| decoded(bytes).unwrap().unwrap().first().pairs().map(|all| all.len());
    assert_eq!(pairs(b"*0\r\n"), Some(0));
    assert_eq!(pairs(b"*2\r\n+a\r\n+b\r\n"), Some(1));
    assert_eq!(pairs(b"*1\r\n+a\r\n"), None);
    assert_eq!(pairs(b"*2\r\n*1\r\n+a\r\n+b\r\n"), None);
    assert_eq!(pairs(b"-ERR\r\n"), None);
}

#[test]
fn the_memory_of_a_huge_reply_goes_with_it() {
    let mut buffer = BytesMut::from(&*format!("${MAX_KEPT}\r\n{}\r\n:1", "x".repeat(MAX_KEPT)));
    drop(Decoder::default().decode(&mut buffer, Wanted::all(1)).unwrap().unwrap());
    assert_eq!(buffer, ":1");
    assert!(!buffer.try_reclaim(MAX_KEPT / 2));
}

#[test]
fn commands_are_packed_as_redis_rs_packs_them_and_can_be_handed_to_it() {
    let (mut ours, mut theirs) = (Commands::with_capacity(0), Pipeline::new());
    let awkward = "\r\n$1\r\n".repeat(20);
    ours.begin("PING", 0).begin("SET", 3).text("").text(&awkward).number(u64::MAX);
    theirs.cmd("PING").cmd("SET").arg("").arg(&awkward).arg(u64::MAX);
    assert_eq!((&ours.bytes, ours.wanted.replies), (&theirs.get_packed_pipeline(), 2));
    assert_eq!(ours.into_pipeline().get_packed_pipeline(), theirs.get_packed_pipeline());
}

#[test]
fn an_error_may_quote_a_line_feed() {
    let mut buffer = bytes::BytesMut::from("-BUSYGROUP 'a\nb' exists\r\n:1\r\n");
    let replies = Decoder::default().decode(&mut buffer, Wanted::all(2)).unwrap().unwrap();
    assert!(matches!(replies.first(), Reply::Error(b"BUSYGROUP 'a\nb' exists")));
}
