-- Times are Unix milliseconds. `hash` is 64 bits of an event's id.

CREATE TABLE owner (identity TEXT NOT NULL);

-- A partition, and the next offset to read.
CREATE TABLE streams (id INTEGER PRIMARY KEY, topic TEXT NOT NULL, number INTEGER NOT NULL, next INTEGER NOT NULL);

CREATE TABLE kinds (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, type TEXT NOT NULL,
    time INTEGER NOT NULL, hash INTEGER NOT NULL, UNIQUE (source, type)
);
CREATE TABLE kind_counts (kind INTEGER, time INTEGER, count INTEGER, PRIMARY KEY (kind, time)) WITHOUT ROWID;

-- One row for each copy. Its record in core, its outcome and its dead letters all carry the time
-- at which it was received, so they meet here in any order and with no lookup by id.
CREATE TABLE events (
    time INTEGER, hash INTEGER, kind INTEGER NOT NULL, dedup_key TEXT NOT NULL, entity TEXT,
    -- Only if it does not follow from the dedup key.
    id TEXT,
    copies INTEGER NOT NULL, stream INTEGER, offset INTEGER, core_stream INTEGER, core_offset INTEGER,
    PRIMARY KEY (time, hash)
) WITHOUT ROWID;
CREATE INDEX events_by_kind ON events (kind);

-- What a search looks up, as 32-bit hashes. Only the newest slice is written to, so inserts at
-- random keys stay within a few megabytes however large the table grows.
CREATE TABLE terms (slice INTEGER, term INTEGER, time INTEGER, hash INTEGER, PRIMARY KEY (slice, term, time, hash)) WITHOUT ROWID;
CREATE TABLE slices (id INTEGER PRIMARY KEY AUTOINCREMENT, opened INTEGER, closed INTEGER, size INTEGER, oldest INTEGER, newest INTEGER);
CREATE INDEX slices_open ON slices (id) WHERE NOT closed;
-- By bucket first, so that what every slice's filter says of one term lies together.
CREATE TABLE filters (bucket INTEGER, slice INTEGER, bits BLOB NOT NULL, PRIMARY KEY (bucket, slice)) WITHOUT ROWID;

-- `replaced_by` is null for a duplicate.
CREATE TABLE outcomes (time INTEGER, hash INTEGER, replaced_by TEXT, PRIMARY KEY (time, hash)) WITHOUT ROWID;
CREATE INDEX outcomes_coalesced ON outcomes (time) WHERE replaced_by IS NOT NULL;

CREATE TABLE core_replays (hash INTEGER, replay TEXT, time INTEGER, PRIMARY KEY (hash, replay)) WITHOUT ROWID;

CREATE TABLE attempts (time INTEGER NOT NULL, hash INTEGER NOT NULL, replay TEXT, status TEXT NOT NULL, record TEXT NOT NULL);
CREATE INDEX attempts_by_event ON attempts (hash);
CREATE INDEX attempts_by_time ON attempts (time);
CREATE INDEX attempts_by_replay ON attempts (replay, status) WHERE replay IS NOT NULL;

-- `settled` is how it last ended, which a cancelled replay falls back to.
CREATE TABLE deliveries (
    hash INTEGER, endpoint TEXT, time INTEGER NOT NULL, status TEXT NOT NULL, settled TEXT,
    PRIMARY KEY (hash, endpoint)
) WITHOUT ROWID;
CREATE INDEX deliveries_by_status ON deliveries (status, time);
CREATE INDEX deliveries_failed ON deliveries (endpoint, status) WHERE status = 'failed';

CREATE TABLE dead_letters (
    time INTEGER NOT NULL, stream INTEGER NOT NULL, offset INTEGER NOT NULL, letter TEXT NOT NULL,
    source TEXT, type TEXT, endpoint TEXT, event_time INTEGER, hash INTEGER
);
CREATE INDEX dead_letters_by_delivery ON dead_letters (hash, endpoint);
CREATE INDEX dead_letters_by_time ON dead_letters (time);
CREATE INDEX dead_letters_by_source ON dead_letters (source, time);
CREATE INDEX dead_letters_by_endpoint ON dead_letters (endpoint, time);
CREATE INDEX dead_letters_by_event ON dead_letters (event_time, hash);

CREATE TABLE rejections (
    time INTEGER NOT NULL, replica TEXT, source TEXT, status INTEGER, cause TEXT, reason TEXT, client TEXT, similar INTEGER
);
CREATE INDEX rejections_by_time ON rejections (time);

-- By the minute.
CREATE TABLE series (time INTEGER, name TEXT, value INTEGER, PRIMARY KEY (time, name)) WITHOUT ROWID;

-- The latest record of each replay, ingested letter, spool, endpoint's attempts and partition's health.
CREATE TABLE latest (shelf TEXT, name TEXT, time INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (shelf, name)) WITHOUT ROWID;
