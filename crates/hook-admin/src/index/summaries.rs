//! Sums: the overview, the health of endpoints and the progress of replays.

use std::collections::BTreeMap;

use hook_deliver::{
    records::{Delivery, EndpointHealth, Health},
    replay::{Progress, Replay},
};
use jiff::Timestamp;
use rusqlite::Connection;

use super::{MINUTE, column, records, rows, timestamp};
use crate::{
    Error,
    model::{Overview, ReplayState},
    work::letters::Existing,
};

const POINTS: i64 = 60;

/// Each of the 60 points spans `hours` minutes.
pub fn overview(
    connection: &Connection,
    now: Timestamp,
    hours: i64,
    relay_lag: i64,
    endpoints: &Existing,
) -> Result<Overview, Error> {
    let (now, step) = (now.as_millisecond(), hours * MINUTE);
    let start = now - now % step - (POINTS - 1) * step;
    let empty = |name: &&str| (name.to_string(), vec![0; POINTS as usize]);
    let mut series: BTreeMap<_, _> = Overview::COUNTS
        .iter()
        .chain(&Overview::PEAKS)
        .map(empty)
        .collect();
    let sql = "SELECT name, (time - ?1) / ?2 AS point, sum(value), max(value) FROM series
               WHERE time BETWEEN ?1 AND ?3 GROUP BY name, point";
    let points: Vec<(String, i64, i64, i64)> =
        rows(connection, sql, [start, step, now], |row| row.try_into())?;
    for (name, point, sum, peak) in points {
        if let Some(values) = series.get_mut(&name) {
            values[point as usize] = if Overview::PEAKS.contains(&&*name) {
                peak
            } else {
                sum
            };
        }
    }
    let failures = failed(connection)?;
    let count = |is_gone| {
        let chosen = failures
            .iter()
            .filter(|(name, _)| endpoints.lacks(name) == is_gone);
        chosen.map(|(_, count)| count).sum()
    };
    // A replica with a spool says so every few seconds, unless it is gone.
    let sql = "SELECT record ->> 'records' FROM latest WHERE shelf = 'spool' AND time > ?";
    Ok(Overview {
        start: timestamp(start),
        step_seconds: step / 1000,
        series,
        relay_lag,
        spool: column::<i64>(connection, sql, [now - MINUTE])?.iter().sum(),
        failed: count(false),
        failed_without_endpoint: count(true),
    })
}

fn failed(connection: &Connection) -> Result<BTreeMap<String, i64>, Error> {
    let sql = "SELECT endpoint, count(*) FROM deliveries INDEXED BY deliveries_failed
               WHERE status = 'failed' GROUP BY endpoint";
    Ok(BTreeMap::from_iter(rows(connection, sql, [], |row| {
        row.try_into()
    })?))
}

/// By endpoint.
#[derive(Default)]
pub struct Vitals {
    pub health: BTreeMap<String, EndpointHealth>,
    pub failed: BTreeMap<String, i64>,
    pub latest: BTreeMap<String, Delivery>,
}

pub fn vitals(connection: &Connection) -> Result<Vitals, Error> {
    let sql = "SELECT record FROM latest WHERE shelf = ?";
    let latest = records::<Delivery>(connection, sql, ["attempt"])?.into_iter();
    Ok(Vitals {
        health: Health::total(&records(connection, sql, ["health"])?),
        failed: failed(connection)?,
        latest: latest
            .map(|delivery| (delivery.endpoint.clone(), delivery))
            .collect(),
    })
}

/// The latest, or the one with this id.
pub fn replays(
    connection: &Connection,
    id: Option<&str>,
    limit: u32,
) -> Result<Vec<Replay>, Error> {
    let sql = "SELECT record FROM latest WHERE shelf = 'replay' AND (?1 IS NULL OR name = ?1)
               ORDER BY time DESC LIMIT ?2";
    records(connection, sql, (id, limit))
}

pub fn progress(connection: &Connection, replay: Replay) -> Result<ReplayState, Error> {
    let count = |status| {
        let sql = "SELECT count(*) FROM attempts WHERE replay = ? AND status = ?";
        Ok::<_, Error>(column::<i64>(connection, sql, [&*replay.id, status])?[0] as u64)
    };
    let progress = Progress {
        completed: count("completed")?,
        failed: count("failed")?,
        cancelled: count("cancelled")?,
    };
    Ok(ReplayState::new(replay, progress))
}
