//! Times as people type them. What can be read in two ways is refused.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time as Clock};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

use super::page::Time;
use crate::Error;

pub(super) fn zone(name: &str) -> Result<TimeZone, &'static str> {
    jiff::fmt::temporal::DateTimeParser::new()
        .parse_time_zone(name.trim())
        .map_err(|_| "expected a zone's name or an offset, such as America/Sao_Paulo, UTC or -03:00")
}

pub(super) fn name_of(zone: &TimeZone) -> String {
    let offset = zone.to_offset(Timestamp::now());
    match zone.iana_name() {
        Some(name) if offset != Offset::UTC => format!("{name} (now UTC{offset})"),
        Some(name) => name.to_owned(),
        None => format!("UTC{offset}"),
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    // To humantime `5M` is five months.
    if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M may mean minutes or months: write min or months");
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "expected a length with its unit, such as 30s, 15m, 2h or 3d")
}

/// `option` is the one that it was given to.
pub(super) fn read(option: &str, text: &str, zone: &TimeZone) -> Result<Time, Error> {
    let time = parse(text, &Timestamp::now().to_zoned_datetime(zone.clone()));
    time.map(|time| Time(time.as_millisecond()))
        .map_err(|problem| Error::Config(format!("{option} {text:?}: {problem}")))
}

const EXPECTED: &str = "expected a time such as 2027-01-02 10:30, 2027-01-02T10:30-03:00, yesterday 14:00 or 2h ago";

fn parse(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (lower, unreadable) = (text.to_lowercase(), |_| EXPECTED.to_owned());
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return match (text.len(), text.parse()) {
            (10, Ok(seconds)) => Timestamp::from_second(seconds).map_err(unreadable),
            (13, Ok(millis)) => Timestamp::from_millisecond(millis).map_err(unreadable),
            _ => Err(format!(
                "a bare number is a time only with 10 digits (seconds since 1970) or 13 (milliseconds); {EXPECTED}"
            )),
        };
    }
    if lower == "now" {
        return Ok(now.timestamp());
    }
    let length = &text[..lower.strip_suffix(" ago").filter(|_| text.is_ascii()).map_or(text.len(), str::len)];
    match duration(length.strip_prefix('-').unwrap_or(length)) {
        Ok(length) => return now.timestamp().checked_sub(length).map_err(unreadable),
        Err(problem) if duration(&length.to_lowercase()).is_ok() => return Err(problem.into()),
        Err(_) => {}
    }
    if let Ok(time) = text.parse::<ZonedDateTime>().map(|it| it.timestamp()).or_else(|_| text.parse()) {
        return Ok(time);
    }
    let (civil, zone) = match lower.strip_suffix(" utc") {
        Some(civil) => (civil, &TimeZone::UTC),
        None => (&*lower, now.time_zone()),
    };
    let civil = civil_time(civil, now.with_time_zone(zone.clone()).datetime())?;
    zone.to_ambiguous_timestamp(civil).unambiguous().map_err(|_| {
        format!(
            "a change of the clocks in {} skips or repeats that time. Add its offset, as in {civil}-03:00",
            name_of(zone)
        )
    })
}

fn civil_time(text: &str, now: DateTime) -> Result<DateTime, String> {
    // These parsers would drop an offset in silence.
    let clock = |text: &str| {
        ["%H:%M", "%H:%M:%S%.f", "%Hh%M", "%I:%M %p", "%I:%M%p", "%I%p"]
            .iter()
            .find_map(|form| Clock::strptime(form, text).ok())
    };
    if let Some(clock) = clock(text) {
        if text.contains('h') {
            return Err(format!(
                "that may be a time of day or a length. Write {} or {text}m ago",
                clock.strftime("%H:%M")
            ));
        }
        let today = Some(now.date().to_datetime(clock)).filter(|&time| time <= now);
        return today.ok_or_else(|| format!("that time has not come yet today. Add its day, as in yesterday {text}"));
    }
    let split = text
        .split_once(' ')
        .or_else(|| text.split_once('t').filter(|(day, _)| day.ends_with(|it: char| it.is_ascii_digit())));
    let (day, time) = split.map_or((text, Some(Clock::midnight())), |(day, time)| (day, clock(time)));
    Ok(date(day.trim_end_matches(','), now.date())?.to_datetime(time.ok_or(EXPECTED)?))
}

fn date(text: &str, today: Date) -> Result<Date, String> {
    let text = text.replace(['/', '.'], "-");
    let read = |form| Date::strptime(form, &text).ok().filter(|date| date.year() >= 1970);
    match (&*text, read("%d-%m-%Y"), read("%m-%d-%Y")) {
        ("today", ..) => Some(today),
        ("yesterday", ..) => today.yesterday().ok(),
        (_, Some(one), Some(other)) if one != other => {
            return Err(format!("that may be {one} or {other}. Write one of those"));
        }
        (_, one, other) => one.or(other).or_else(|| read("%Y-%m-%d")),
    }
    .ok_or_else(|| EXPECTED.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Result<String, String> {
        // With summer time, as Brazil had it, and no need for the machine's zones.
        let zone = TimeZone::posix("<-03>3<-02>,M11.1.0/0,M2.3.0/0").unwrap();
        parse(text, &"2027-06-20T15:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone))
            .map(|time| time.to_string())
    }

    #[test]
    fn a_time_is_read_however_it_is_spelled() {
        let spellings = [
            "2027-06-20T13:00:00Z",
            "2027-06-20t13:00z",
            "2027-06-20 10:00:00-03:00",
            "2027-06-20T10:00-0300",
            " 2027-06-20   10:00\r\n",
            "2027-06-20T10:00:00.000",
            "2027/06/20 10:00",
            "2027-6-20 13:00 UTC",
            "20/06/2027 10:00",
            "06/20/2027, 10:00 AM",
            "20.06.2027 10h00",
            "Today 10am",
            "10:00",
            "2h",
            "-2h",
            "2 Hours AGO",
            "1h 60m ago",
            "1813496400",
            "1813496400000",
        ];
        spellings.into_iter().for_each(|text| assert_eq!(at(text).as_deref(), Ok("2027-06-20T13:00:00Z"), "{text}"));
        assert_eq!(at("yesterday").unwrap(), "2027-06-19T03:00:00Z");
        assert_eq!(at("yesterday 23:30").unwrap(), "2027-06-20T02:30:00Z");
        assert_eq!(at("01/01/2027").unwrap(), "2027-01-01T02:00:00Z");
    }

    #[test]
    fn an_ambiguous_time_is_refused_with_its_cause() {
        for (text, cause) in [
            ("01/02/2027 10:00", "2027-02-01 or 2027-01-02"),
            ("2027-02-20 23:30", "skips or repeats"),
            ("2026-11-01 00:30", "skips or repeats"),
            ("3M ago", "minutes or months"),
            ("20270620", "bare number"),
            ("1h30", "01:30 or 1h30m ago"),
            ("18:00", "has not come yet"),
            ("20/06/27", "expected"),
            ("2027-06-20 10:00 BRT", "expected"),
            ("20/06/2027 10:00-05:00", "expected"),
            ("2027-02-30", "expected"),
            ("İ ago", "expected"),
            ("", "expected"),
        ] {
            assert!(at(text).is_err_and(|problem| problem.contains(cause)), "{text}: {:?}", at(text));
        }
    }
}
