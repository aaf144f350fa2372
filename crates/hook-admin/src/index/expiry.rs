//! Forgets what the topics no longer hold.

use rusqlite::Connection;

use super::{run, slices};
use crate::Error;

/// Rows from one table at a time, so that following never stops for long.
const BITE: usize = 100_000;
const MAX_REJECTIONS: i64 = 10_000;

/// Deletes events from before `events`, and dead letters, with their stories, from before `dead`.
/// Returns whether there is more to delete.
pub fn expire(connection: &Connection, events: i64, dead: i64) -> Result<bool, Error> {
    let is_no_dead_letter =
        "NOT EXISTS (SELECT 1 FROM dead_letters AS letter WHERE letter.hash = old.hash)";
    let undead = format!("time < ?1 AND {is_no_dead_letter}");
    // Naming the statuses lets it use the index. What is pending lasts until it is settled.
    let settled =
        format!("status IN ('completed', 'failed', 'filtered', 'cancelled') AND {undead}");
    let bites = [
        ("dead_letters", "rowid", "time < ?1", dead),
        ("events", "time, hash", &undead, events),
        ("outcomes", "time, hash", "time < ?1", events),
        ("attempts", "rowid", &undead, events),
        ("deliveries", "hash, endpoint", &settled, events),
        ("core_replays", "hash, replay", "time < ?1", events),
        ("rejections", "rowid", "time < ?1", events),
        ("series", "time, name", "time < ?1", events),
        ("kind_counts", "kind, time", "time + 3600000 < ?1", events),
        (
            "latest",
            "shelf, name",
            "shelf != 'health' AND time < ?1",
            dead,
        ),
    ];
    let mut is_unfinished = false;
    for (table, key, condition, cutoff) in bites {
        let sql = format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} AS old WHERE {condition} LIMIT {BITE})"
        );
        is_unfinished |= run(connection, &sql, [cutoff])? == BITE;
    }
    is_unfinished |= slices::expire_one(connection, events)?;
    let sql = "DELETE FROM kinds WHERE time < ? AND NOT EXISTS (SELECT 1 FROM events WHERE kind = kinds.id)";
    run(connection, sql, [events])?;
    let sql = "DELETE FROM rejections WHERE rowid <= (SELECT max(rowid) FROM rejections) - ?";
    run(connection, sql, [MAX_REJECTIONS])?;
    Ok(is_unfinished)
}
