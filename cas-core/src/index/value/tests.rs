//! The bytes of values sort as the values do.

use std::cmp::Reverse;
use std::fmt::Debug;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::entity::{Absence, IndexId, Upgrade, Values, Versioned};
use crate::index::{Caseless, Indexable};
use crate::model::Result;

fn bytes_of(value: &impl Indexable) -> Option<Vec<u8>> {
    bytes_where(Absence::LeavesOut, value)
}

fn bytes_where(absence: Absence, value: &impl Indexable) -> Option<Vec<u8>> {
    let mut values = Values::default();
    values.add(absence, |values| value.__encode(values));
    values.bytes().map(<[u8]>::to_vec)
}

/// Also with the lowest and the highest bytes after them, as the next field may put there.
#[track_caller]
fn assert_same_order<V: Indexable + PartialOrd + Debug>(values: &[V]) {
    for (left, right) in values.iter().flat_map(|left| values.iter().map(move |it| (left, it))) {
        let [ours, theirs] = [left, right].map(|it| bytes_where(Absence::SortsFirst, it).unwrap());
        assert_eq!(Some(ours.cmp(&theirs)), left.partial_cmp(right), "{left:?} and {right:?}");
        if left < right {
            assert!([ours, vec![0xFF; 9]].concat() < theirs, "{left:?} and {right:?}");
        }
    }
}

#[derive(Indexable, PartialEq, PartialOrd, Debug)]
struct Seat(String, i16);

#[derive(Indexable, PartialEq, PartialOrd, Debug)]
enum Priority {
    Low,
    High,
    Critical,
}

#[derive(Indexable, PartialEq, PartialOrd, Debug)]
enum Numbered {
    Late = 9,
    Early = -3,
}

#[test]
fn extremes_sort_as_in_rust() {
    assert_same_order(&[u64::MAX, u64::MAX - 1, 0, 1 << 53, (1 << 53) + 1]);
    assert_same_order(&[i64::MIN, -1, 0, i64::MAX]);
    assert_same_order(&[i128::MIN, -1, 0, i128::MAX]);
    assert_same_order(&[f64::NEG_INFINITY, f64::MIN, -5e-324, -0.0, 0.0, 5e-324, f64::INFINITY]);
    assert_same_order(&[f32::MIN, -0.0, 0.0, f32::MAX]);
    assert_same_order(&[false, true]);
    assert_same_order(
        &["", "\0", "\0\0", "\u{1}", "a", "a\0", "ab", "é", "\u{10FFFF}"].map(String::from),
    );
    assert_same_order(&[vec![], vec![0u8], vec![0, 0], vec![1], vec![0xFF], vec![0xFF, 0]]);
    assert_same_order(&[uuid::Uuid::nil(), uuid::Uuid::from_u128(1 << 64), uuid::Uuid::max()]);
    assert_same_order(
        &["0.0.0.0", "255.0.0.1", "::", "::1"].map(|it| it.parse::<IpAddr>().unwrap()),
    );
    assert_same_order(&[Duration::ZERO, Duration::from_nanos(1), Duration::MAX]);
    let (epoch, tick) = (SystemTime::UNIX_EPOCH, Duration::from_nanos(100));
    assert_same_order(&[epoch - tick, epoch, epoch + tick]);
    assert_same_order(&[Priority::Low, Priority::High, Priority::Critical]);
    assert_same_order(&[Numbered::Late, Numbered::Early]);
}

#[test]
fn none_and_nan_are_in_no_index() {
    assert_eq!((bytes_of(&None::<u8>), bytes_of(&f64::NAN)), (None, None));
    assert_eq!(bytes_of(&Some(7u8)), bytes_of(&7u64));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

    #[test]
    fn several_fields_sort_by_the_first_that_differs(seats: [(u8, i16); 4], texts in ["[\0-\u{2}a]{0,3}"; 2]) {
        assert_same_order(&seats.map(|(text, number)| Seat(texts[usize::from(text % 2)].clone(), number)));
    }

    #[test]
    fn reversed_and_optional_keys_sort_as_in_rust(
        keys in prop::array::uniform6((prop::option::of("[\0-\u{2}a]{0,2}"), prop::option::of(-1..2i8))),
    ) {
        assert_same_order(&keys);
        assert_same_order(&keys.clone().map(|(text, number)| (Reverse(text), number)));
        assert_same_order(&keys.map(|(text, number)| Reverse((number, Reverse(text)))));
    }

    #[test]
    fn folding_twice_or_in_another_case_changes_nothing(text in "[a-zA-Z ßẞςΣǅﬃÅÅ\u{301}\u{345}ｱ]{0,6}") {
        let folded = Caseless::new(&text);
        assert_eq!(Caseless::new(folded.as_str()), folded);
        assert_eq!(Caseless::new(text.to_lowercase()), folded);
    }

    #[cfg(feature = "rust_decimal")]
    #[test]
    fn decimals_sort_by_value_at_any_scale(parts: [(u32, u32, bool, u8); 4], small: i8) {
        use rust_decimal::Decimal;
        let random = parts.map(|(low, high, minus, scale)| Decimal::from_parts(low, 0, high, minus, u32::from(scale % 29)));
        let fixed = [Decimal::MIN, Decimal::MAX, Decimal::new(small.into(), 28), -Decimal::ZERO];
        let equal = [Decimal::new(small.into(), 0), Decimal::new(i64::from(small) * 100, 2)];
        assert_same_order(&[&random[..], &fixed, &equal].concat());
    }
}

#[cfg(feature = "chrono")]
#[test]
fn chrono_values_sort_as_in_rust() {
    use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
    let texts = ["2016-12-31T23:59:60.5Z", "2017-01-01T00:00:00.2Z", "2017-01-01T02:00:00.2+02:00"];
    assert_same_order(&texts.map(|it| DateTime::parse_from_rfc3339(it).unwrap()));
    assert_same_order(&[DateTime::<Utc>::MIN_UTC, DateTime::UNIX_EPOCH, DateTime::<Utc>::MAX_UTC]);
    assert_same_order(&[NaiveDate::MIN, NaiveDate::default(), NaiveDate::MAX]);
    assert_same_order(&[NaiveTime::MIN, NaiveTime::from_hms_nano_opt(0, 0, 0, 1).unwrap()]);
    let spans = [-1_500_000_000, -1_000_000_000, -1, 0, 1].map(TimeDelta::nanoseconds);
    assert_same_order(&[&spans[..], &[TimeDelta::MIN, TimeDelta::MAX]].concat());
}

#[cfg(feature = "jiff")]
#[test]
fn jiff_values_sort_as_in_rust() {
    use jiff::civil::{Date, DateTime, Time};
    use jiff::{SignedDuration, Timestamp};
    let before = Timestamp::from_nanosecond(-1).unwrap();
    assert_same_order(&[Timestamp::MIN, before, Timestamp::UNIX_EPOCH, Timestamp::MAX]);
    assert_same_order(&[Date::MIN, Date::default(), Date::MAX]);
    assert_same_order(&[Time::MIN, Time::MAX]);
    assert_same_order(&[DateTime::MIN, DateTime::default(), DateTime::MAX]);
    assert_same_order(&[SignedDuration::MIN, SignedDuration::ZERO, SignedDuration::MAX]);
}

#[cfg(feature = "time")]
#[test]
fn time_values_sort_as_in_rust() {
    use time::{Date, Duration, OffsetDateTime, PrimitiveDateTime, Time, UtcOffset};
    let (epoch, east) = (OffsetDateTime::UNIX_EPOCH, UtcOffset::from_hms(2, 0, 0).unwrap());
    assert_same_order(&[epoch, epoch.to_offset(east), epoch.replace_offset(east)]);
    assert_same_order(&[PrimitiveDateTime::MIN, PrimitiveDateTime::MAX]);
    assert_same_order(&[Date::MIN, epoch.date(), Date::MAX]);
    assert_same_order(&[Time::MIDNIGHT, Time::MAX]);
    assert_same_order(&[Duration::MIN, -Duration::NANOSECOND, Duration::MAX]);
}

/// The id of an index on the field `value`, of the given type.
macro_rules! id_with {
    ($type:ty $(, $($option:tt)*)?) => {{
        #[derive(Versioned, Clone)]
        $(#[versioned($($option)*)])?
        struct Item {
            id: u64,
            #[versioned(index)]
            value: $type,
        }
        Item::SCHEMA.indexes[0].id
    }};
}

macro_rules! id_with_enum {
    ($($variants:tt)*) => {{
        #[derive(Indexable, Clone, serde::Serialize, serde::Deserialize)]
        enum Status { $($variants)* }
        id_with!(Status)
    }};
}

#[test]
fn an_index_keeps_its_id_only_while_its_entries_mean_the_same() {
    #[derive(Indexable, Clone, serde::Serialize, serde::Deserialize)]
    struct Cents(i64);

    assert_eq!(id_with!(i64), IndexId(0xf424_16f9));
    assert_eq!([id_with!(i32), id_with!(Option<i64>), id_with!(Cents)], [id_with!(i64); 3]);
    assert_ne!(id_with!(u64), id_with!(i64));
    assert_eq!(id_with!(i64, schema = 2, upgrade = unchanged), id_with!(i64));
    assert_ne!(id_with_enum!(Open, Paid), id_with_enum!(Open, Held, Paid));
    assert_eq!(id_with_enum!(Open = 1, Paid = 3), id_with_enum!(Open = 1, Held = 2, Paid = 3));
}

#[test]
fn a_computed_index_keeps_its_id_while_its_closure_and_its_key_stay() {
    macro_rules! id_of {
        ($($index:tt)*) => { id_with!(u8, index($($index)*)) };
    }
    let id = id_of!(a: u8 = |it| [it.value]);
    assert_eq!(id, IndexId(0x9fd2_f584));
    assert_eq!(id_of!(renamed: u8 = | it | [ it.value /* as it is */ ]), id);
    assert_ne!(id_of!(a: u8 = |it| [it.value + 1]), id);
    assert_ne!(id_of!(a: u8 = |_| []), id_of!(a: Option<u8> = |_| []));
}

fn unchanged(_: &mut Upgrade<'_>) -> Result<()> {
    Ok(())
}
