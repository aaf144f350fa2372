//! The slices of `terms`. Only the newest is written to. Each of the others has a Bloom filter, so
//! that a search reads a page or two to learn which of them to look in.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};

use super::{HOUR, column, page::Key, rows, run};
use crate::Error;

/// About 10 MB, which the writer's cache holds with room to spare.
const SLICE_TERMS: i64 = if cfg!(test) { 16 } else { 400_000 };
/// A slice expires whole, so a quiet gateway must close its slices too.
const SLICE_SPAN: i64 = 24 * HOUR;
const BUCKET_BITS: u32 = 12;

/// One bucket of one filter. With the 150 terms of a full slice, it errs once in a hundred.
type Block = [u8; 256];

fn bucket_of(term: i32) -> u32 {
    term as u32 >> (32 - BUCKET_BITS)
}

/// A term's three bits, each as a byte's position and a mask.
fn bits_of(term: i32) -> [(usize, u8); 3] {
    let mixed = (term as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [53, 42, 31].map(|shift| {
        (
            (mixed >> (shift + 3)) as u8 as usize,
            1 << (mixed >> shift & 7),
        )
    })
}

/// `terms` come in the order of time.
pub fn write(connection: &Connection, mut terms: Vec<(i32, Key)>, now: i64) -> Result<(), Error> {
    let (Some(&(_, Key(oldest, _))), Some(&(_, Key(newest, _)))) = (terms.first(), terms.last())
    else {
        return Ok(());
    };
    let sql = "SELECT id, size < ? AND opened > ? FROM slices WHERE NOT closed";
    let open = rows(connection, sql, [SLICE_TERMS, now - SLICE_SPAN], |row| {
        row.try_into()
    })?
    .pop();
    let slice: i64 = match open {
        Some((id, true)) => id,
        full => {
            full.into_iter()
                .try_for_each(|(id, _)| close(connection, id))?;
            run(
                connection,
                "INSERT INTO slices VALUES (NULL, ?, false, 0, ?, ?)",
                [now, oldest, newest],
            )?;
            connection.last_insert_rowid()
        }
    };
    let sql = "UPDATE slices SET size = size + ?, oldest = min(oldest, ?), newest = max(newest, ?) WHERE id = ?";
    run(connection, sql, [terms.len() as i64, oldest, newest, slice])?;
    terms.sort_unstable();
    let mut insert =
        connection.prepare_cached("INSERT OR IGNORE INTO terms VALUES (?, ?, ?, ?)")?;
    for (term, Key(time, id)) in terms {
        insert.execute([slice, term.into(), time, id])?;
    }
    Ok(())
}

fn close(connection: &Connection, slice: i64) -> Result<(), Error> {
    let mut blocks = BTreeMap::<u32, Block>::new();
    for term in column(
        connection,
        "SELECT DISTINCT term FROM terms WHERE slice = ?",
        [slice],
    )? {
        let block = blocks.entry(bucket_of(term)).or_insert([0; _]);
        bits_of(term)
            .into_iter()
            .for_each(|(at, mask)| block[at] |= mask);
    }
    for (bucket, block) in blocks {
        run(
            connection,
            "INSERT INTO filters VALUES (?, ?, ?)",
            params![bucket, slice, block],
        )?;
    }
    run(
        connection,
        "UPDATE slices SET closed = true WHERE id = ?",
        [slice],
    )
    .map(drop)
}

/// The slices that may hold the term, each with the times of its oldest and newest events.
/// The last to be written comes first.
pub fn holding(connection: &Connection, term: i32) -> Result<Vec<(i64, i64, i64)>, Error> {
    let mut ids = column::<i64>(connection, "SELECT id FROM slices WHERE NOT closed", [])?;
    let sql = "SELECT slice, bits FROM filters WHERE bucket = ? ORDER BY slice DESC";
    let passed = rows(connection, sql, [bucket_of(term)], |row| {
        let block: Block = row.get(1)?;
        let passes = bits_of(term)
            .iter()
            .all(|(at, mask)| block[*at] & mask != 0);
        passes.then(|| row.get::<_, i64>(0)).transpose()
    })?;
    ids.extend(passed.into_iter().flatten());
    let mut slices = Vec::new();
    for id in ids {
        let sql = "SELECT id, oldest, newest FROM slices WHERE id = ?";
        slices.extend(rows(connection, sql, [id], |row| {
            <(_, _, _)>::try_from(row)
        })?);
    }
    Ok(slices)
}

/// Deletes one slice whose events are all from before `cutoff`, and returns whether there was one.
pub fn expire_one(connection: &Connection, cutoff: i64) -> Result<bool, Error> {
    let sql = "SELECT id FROM slices WHERE newest < ? LIMIT 1";
    let Some(slice) = column::<i64>(connection, sql, [cutoff])?.pop() else {
        return Ok(false);
    };
    for bucket in 0..1 << BUCKET_BITS {
        run(
            connection,
            "DELETE FROM filters WHERE bucket = ? AND slice = ?",
            [bucket, slice],
        )?;
    }
    run(connection, "DELETE FROM terms WHERE slice = ?", [slice])?;
    run(connection, "DELETE FROM slices WHERE id = ?", [slice])?;
    Ok(true)
}
