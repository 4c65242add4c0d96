use cas_core::backend::{
    Action, Commit, Expected, IncrementRequest, Scope, Step, Ttl, TurnAction, TurnId, TurnRequest,
};
use cas_core::{Key, Record};
use fastrand::Rng;
use redis::Value;

use super::*;
use crate::client::resp::Replies;

const NUMBERS: [i64; 8] = [0, 1, 2, 3, -1, i64::MAX, i64::MIN, 1 << 32];

fn commit(random: &mut Rng) -> Commit {
    let check = || Expected { record: Record::default(), scope: Scope::WHOLE };
    let step = |n| Step::new(Key::from(&*format!("key:{n}")), check(), Action::Delete);
    Commit::new((0..random.u8(1..3)).map(step), Instant::now())
}

fn increment(_: &mut Rng) -> IncrementRequest {
    IncrementRequest {
        key: "key".into(),
        field: "count",
        range: (0, 9),
        schema: 1,
        initial: None,
        ttl: Ttl::Keep,
        shared_check: None,
        additions: Default::default(),
        sending: Sending::until(Instant::now()),
    }
}

fn turn(_: &mut Rng) -> TurnRequest {
    let (id, sending) = (TurnId::new(1).unwrap(), Sending::until(Instant::now()));
    TurnRequest { keys: vec!["key".into()], id, action: TurnAction::Release, sending }
}

/// Notes of about the right shape, with any numbers in them and now and then a wrong byte.
fn notes(random: &mut Rng) -> Vec<u8> {
    let (mut packed, count) = (Vec::new(), random.u32(..4));
    rmp::encode::write_array_len(&mut packed, count).unwrap();
    for index in 1..=count {
        rmp::encode::write_array_len(&mut packed, 4).unwrap();
        rmp::encode::write_sint(&mut packed, index.into()).unwrap();
        rmp::encode::write_sint(&mut packed, random.i64(1..7)).unwrap();
        for _ in 0..random.choice([0, 2, 2, 2, 3]).unwrap() {
            match random.u32(..6) {
                0 => rmp::encode::write_str(&mut packed, "OOM").unwrap(),
                1 => {
                    _ = rmp::encode::write_array_len(
                        &mut packed,
                        random.u32(..) >> random.u32(..32),
                    )
                }
                _ => _ = rmp::encode::write_sint(&mut packed, random.choice(NUMBERS).unwrap()),
            }
        }
    }
    if random.u32(..4) == 0 {
        *random.choice(&mut packed).unwrap() = random.u8(..);
    }
    packed
}

fn value(random: &mut Rng, depth: u32) -> Value {
    match random.u32(..3 + 4 * depth) {
        0 => Value::Int(random.choice(NUMBERS).unwrap()),
        1 => Value::BulkString(
            random.choice(["_version", "1-0", "", "sixteen bytes ok"]).unwrap().into(),
        ),
        2 => Value::Nil,
        _ => Value::Array((0..random.u32(..5)).map(|_| value(random, depth - 1)).collect()),
    }
}

fn fuzz<R: ScriptRequest>(request: fn(&mut Rng) -> R) {
    let mut random = Rng::with_seed(13);
    let (mut judged, mut refused) = (0, 0);
    for _ in 0..30_000 {
        let requests: Vec<R> = (0..random.u8(1..4)).map(|_| request(&mut random)).collect();
        let mut parts = vec![Value::BulkString(notes(&mut random))];
        parts.extend((0..random.u32(..6)).map(|_| value(&mut random, 1)));
        let reply = if random.u32(..10) == 0 { value(&mut random, 2) } else { Value::Array(parts) };
        match answer(Replies::from(vec![reply]).first(), requests.iter()) {
            Answer::Judged(outcomes) => {
                assert_eq!(outcomes.len(), requests.len());
                judged += 1;
            }
            // Anything else would settle the call without its receipt.
            Answer::Refused(rejection) => {
                assert_eq!(rejection.reason, Reason::Unknown);
                refused += 1;
            }
            Answer::OtherStamp(..) => {}
        }
    }
    assert!(judged > 50 && refused > 50, "{judged} were judged and {refused} refused");
}

#[test]
fn a_garbled_reply_causes_no_panic_and_settles_all_requests_or_none() {
    fuzz(commit);
    fuzz(increment);
    fuzz(turn);
}
