//! The state machine's keys. Numbers are big-endian, so that keys sort as they do.
//!
//! | Family | Key | Value |
//! |---|---|---|
//! | live | `#applied`, `#membership`, `#lineage`, `#retention` | The state machine's own |
//! | live | `j` job id, or `r` and any other encoded `Key` | `Record` |
//! | payloads | job id | `Payload` |
//! | history | `j` job id | The `Job` as it last finished |
//! | history | `a` array id, job id | |
//! | history | `u` uid, time, job id | |
//! | history | `s` job id, attempt, step | `Step` |
//! | history | `n` subject, sequence | `Note` |
//! | history | `r` time, sequence | A second copy of a reservation's `Note` |
//! | history | `t` time, `j`, job id | The job's uid |
//! | history | `t` time, `n`, sequence | The note's `Subject` |

use berth_model::{JobId, Key, Step, Subject, Time, codec};

use crate::{StoreError, error::Result};

pub const APPLIED: &[u8] = b"#applied";
pub const MEMBERSHIP: &[u8] = b"#membership";
pub const LINEAGE: &[u8] = b"#lineage";
pub const RETENTION: &[u8] = b"#retention";
pub const FIRST_RECORD: &[u8] = b"j";

/// What an entry of the timeline (`t`) points at.
pub enum Filed {
    Job(JobId),
    Note(u64),
}

pub fn record(key: &Key) -> Vec<u8> {
    match key {
        Key::Job(id) => job(*id),
        other => [b"r", &codec::encode(other)[..]].concat(),
    }
}

pub fn payload(id: JobId) -> [u8; 8] {
    id.0.to_be_bytes()
}

pub fn job(id: JobId) -> Vec<u8> {
    numbered(b"j".into(), id.0)
}

pub fn tasks_of(array: JobId) -> Vec<u8> {
    numbered(b"a".into(), array.0)
}

pub fn task(array: JobId, id: JobId) -> Vec<u8> {
    numbered(tasks_of(array), id.0)
}

pub fn jobs_of(uid: u32) -> Vec<u8> {
    [&b"u"[..], &uid.to_be_bytes()].concat()
}

pub fn job_of(uid: u32, finished: Time, id: JobId) -> Vec<u8> {
    numbered(timed(jobs_of(uid), finished), id.0)
}

pub fn steps_of(id: JobId) -> Vec<u8> {
    numbered(b"s".into(), id.0)
}

pub fn step(step: &Step) -> Vec<u8> {
    numbered(steps_of(step.attempt.job), u64::from(step.attempt.number) << 32 | u64::from(step.number))
}

/// No encoded subject is a prefix of another.
pub fn notes_of(subject: &Subject) -> Vec<u8> {
    [b"n", &codec::encode(subject)[..]].concat()
}

pub fn note(subject: &Subject, sequence: u64) -> Vec<u8> {
    numbered(notes_of(subject), sequence)
}

pub fn reservation_notes() -> Vec<u8> {
    b"r".into()
}

pub fn reservation_note(at: Time, sequence: u64) -> Vec<u8> {
    numbered(timed(reservation_notes(), at), sequence)
}

pub fn timeline() -> Vec<u8> {
    b"t".into()
}

pub fn on_timeline(at: Time, filed: Filed) -> Vec<u8> {
    let (kind, number) = match filed {
        Filed::Job(id) => (b'j', id.0),
        Filed::Note(sequence) => (b'n', sequence),
    };
    let mut key = timed(timeline(), at);
    key.push(kind);
    numbered(key, number)
}

pub fn parse_timeline(key: &[u8]) -> Result<(Time, Filed)> {
    let (at, number) = (time_after(&timeline(), key)?, last_number(key)?);
    Ok((at, if key.get(9) == Some(&b'j') { Filed::Job(JobId(number)) } else { Filed::Note(number) }))
}

/// Flipping the sign bit puts times before 1970 first.
pub fn timed(prefix: Vec<u8>, time: Time) -> Vec<u8> {
    numbered(prefix, (time.0 ^ i64::MIN) as u64)
}

pub fn time_after(prefix: &[u8], key: &[u8]) -> Result<Time> {
    Ok(Time(last_number(key.get(..prefix.len() + 8).unwrap_or_default())? as i64 ^ i64::MIN))
}

pub fn last_number(key: &[u8]) -> Result<u64> {
    let bytes = key.last_chunk().ok_or_else(|| StoreError::Damaged(format!("key \"{}\"", key.escape_ascii())))?;
    Ok(u64::from_be_bytes(*bytes))
}

fn numbered(mut prefix: Vec<u8>, number: u64) -> Vec<u8> {
    prefix.extend(number.to_be_bytes());
    prefix
}
