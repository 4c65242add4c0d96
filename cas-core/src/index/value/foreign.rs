//! [`Indexable`](super::Indexable) for the types of other crates, each behind a feature.

#[cfg(feature = "chrono")]
mod of_chrono {
    use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};

    use crate::entity::{Values, encoding_of};
    use crate::index::value::indexable::{Indexable, sort_as};

    // Seconds and nanoseconds stay apart, since a leap second has over a thousand million.
    sort_as! {
        "chrono date": NaiveDate = |it| it.num_days_from_ce();
        "chrono time": NaiveTime = |it| (it.num_seconds_from_midnight(), it.nanosecond());
        "chrono instant": NaiveDateTime = |it| (it.and_utc().timestamp(), it.nanosecond());
        "chrono span": TimeDelta = |it| (it.num_seconds(), it.subsec_nanos());
    }

    impl<Zone: chrono::TimeZone> Indexable for DateTime<Zone> {
        type Value = Self;

        const ENCODING: u64 = NaiveDateTime::ENCODING;

        fn __encode(&self, values: &mut Values) {
            self.naive_utc().__encode(values);
        }
    }
}

#[cfg(feature = "jiff")]
mod of_jiff {
    use jiff::civil::{Date, DateTime, Time};
    use jiff::{SignedDuration, Timestamp, ZonedDateTime};

    use crate::entity::{Values, encoding_of};
    use crate::index::value::indexable::{Indexable, sort_as};

    fn date(date: Date) -> (i16, i8, i8) {
        (date.year(), date.month(), date.day())
    }

    fn time(time: Time) -> (i8, i8, i8, i32) {
        (time.hour(), time.minute(), time.second(), time.subsec_nanosecond())
    }

    sort_as! {
        "instant": Timestamp = |it| it.as_nanosecond();
        "instant": ZonedDateTime = |it| it.timestamp().as_nanosecond();
        "nanoseconds": SignedDuration = |it| it.as_nanos();
        "jiff date": Date = |it| date(*it);
        "jiff time": Time = |it| time(*it);
        "jiff date and time": DateTime = |it| (date(it.date()), time(it.time()));
    }
}

#[cfg(feature = "time")]
mod of_time {
    use time::{Date, Duration, OffsetDateTime, PrimitiveDateTime, Time, UtcDateTime};

    use crate::entity::{Values, encoding_of};
    use crate::index::value::indexable::{Indexable, sort_as};

    sort_as! {
        "instant": OffsetDateTime = |it| it.unix_timestamp_nanos();
        "instant": UtcDateTime = |it| it.unix_timestamp_nanos();
        "instant": PrimitiveDateTime = |it| it.assume_utc().unix_timestamp_nanos();
        "nanoseconds": Duration = |it| it.whole_nanoseconds();
        "julian day": Date = |it| it.to_julian_day();
        "time of day": Time = |it| it.as_hms_nano();
    }
}

#[cfg(feature = "rust_decimal")]
mod of_rust_decimal {
    use rust_decimal::Decimal;

    use crate::entity::{Values, encoding_of};
    use crate::index::value::indexable::{Indexable, sort_as};

    // The whole part, and the fraction at the finest scale. Both have the number's sign.
    sort_as! {
        "decimal": Decimal = |it| {
            let (one, finer) = (10_i128.pow(it.scale()), Decimal::MAX_SCALE.saturating_sub(it.scale()));
            (it.mantissa() / one, it.mantissa() % one * 10_i128.pow(finer))
        };
    }
}
