use std::{fs, io::Write};

use relay_core::dead_letter::{self, Failure};
use serde_json::{Value, json};

use super::{
    batch::Place,
    notes::{Holds, Notes},
    *,
};
use crate::model::{DeadLetterQuery, Event, EventQuery, EventStatus, Page};

const PLACE: Place = Place {
    stream: 1,
    offset: 0,
};

struct Fixture {
    index: Index,
    notes: Notes,
    directory: tempfile::TempDir,
}

fn id_of(key: &str) -> String {
    EventId::of(key).to_string()
}

fn envelope(time: i64, key: &str, event_type: &str, entity: &str) -> Value {
    let source = key.split(':').next().unwrap();
    json!({
        "id": id_of(key), "version": 1, "source": source, "type": event_type, "timestamp": timestamp(time),
        "dedup_key": key, "cooldown_key": format!("cooldown-{source}-{entity}"), "data": {},
    })
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let index = Index::claim(directory.path()).unwrap();
        let notes = Notes::new(index.open("cluster").unwrap(), "core");
        notes
            .connection
            .execute("INSERT INTO streams VALUES (1, 'topic', 0, 0)", [])
            .unwrap();
        Self {
            index,
            notes,
            directory,
        }
    }

    fn take(&mut self, holds: Holds, value: &Value) {
        self.take_with(holds, value, None);
    }

    fn take_with(&mut self, holds: Holds, value: &Value, header: Option<&[u8]>) {
        self.notes
            .take(holds, PLACE, value.to_string().as_bytes(), header)
            .unwrap();
        self.notes.commit(Timestamp::UNIX_EPOCH).unwrap();
    }

    fn outcome(&mut self, event: &Value, replaced_by: Option<&str>) {
        let outcome = json!({
            "version": 1, "id": event["id"], "source": event["source"], "timestamp": event["timestamp"],
            "outcome": if replaced_by.is_some() { "coalesced" } else { "duplicate" },
            "replaced_by": replaced_by, "output": "core",
        });
        self.take(Holds::Outcomes, &outcome);
    }

    fn delivery(&mut self, event: &Value, status: &str) {
        let delivery = json!({
            "version": 1, "event_id": event["id"], "endpoint": "app", "timestamp": event["timestamp"],
            "status": status, "attempts": 1,
        });
        self.take(Holds::Attempts, &delivery);
        if status == "failed" {
            let kind = dead_letter::Kind::FailedDelivery {
                event_id: event["id"].as_str().unwrap().to_owned(),
                endpoint: "app".to_owned(),
                failure: Failure::Permanent,
                attempts: 1,
                replay: None,
            };
            let letter = dead_letter::DeadLetter::new(kind, "HTTP 400", timestamp(5000));
            self.take_with(
                Holds::DeadLetters,
                event,
                Some(&serde_json::to_vec(&letter).unwrap()),
            );
        }
    }

    fn page(&self, query: Value) -> Page<Event> {
        let query: EventQuery = serde_json::from_value(query).unwrap();
        self.index
            .read(|index| search::search(index, query))
            .unwrap()
    }

    /// The times of every match, over all pages.
    fn times(&self, mut query: Value) -> Vec<i64> {
        let mut times = Vec::new();
        loop {
            let page = self.page(query.clone());
            times.extend(
                page.items
                    .iter()
                    .map(|event| event.timestamp.as_millisecond()),
            );
            match page.next {
                Some(next) => query["cursor"] = next.into(),
                None => return times,
            }
        }
    }

    fn open_letters(&self) -> usize {
        let letters = self.index.read(|index| {
            lists::dead_letters(index, &DeadLetterQuery::default(), &Default::default())
        });
        letters.unwrap().items.len()
    }
}

#[test]
fn an_event_is_found_by_each_of_its_names() {
    let mut fixture = Fixture::new();
    fixture.take(
        Holds::Source,
        &envelope(1, "stripe:evt_1", "invoice.paid", "in_1"),
    );
    fixture.take(
        Holds::Source,
        &envelope(2, "mail:abc/12:00", "sent", "x' OR 1=1 --"),
    );
    for name in [
        &id_of("stripe:evt_1"),
        "stripe:evt_1",
        " evt_1 ",
        "in_1",
        "cooldown-stripe-in_1",
    ] {
        assert_eq!(fixture.times(json!({"q": name})), [1], "{name}");
    }
    for name in ["abc", "abc/12:00", "x' OR 1=1 --"] {
        assert_eq!(fixture.times(json!({"q": name})), [2], "{name}");
    }
    for name in ["evt_", "mail:evt_1", "%"] {
        assert_eq!(fixture.times(json!({"q": name})), [0; 0], "{name}");
    }
}

#[test]
fn every_search_agrees_with_a_plain_filter_over_slices_and_pages() {
    let mut fixture = Fixture::new();
    let source = |time: i64| ["a", "b"][time as usize % 2];
    // Out of order, as partitions are read.
    for time in (0..300).map(|n| n * 7 % 300) {
        let (key, name) = (
            format!("{}:{time}", source(time)),
            format!("t.{}", time % 3),
        );
        let event = envelope(time, &key, &name, &format!("e{}", time % 5));
        fixture.take(
            if time == 3 {
                Holds::Source
            } else {
                Holds::Core
            },
            &event,
        );
    }
    let check = |query: Value, wanted: &dyn Fn(&i64) -> bool| {
        assert_eq!(
            fixture.times(query.clone()),
            Vec::from_iter((0..300).rev().filter(wanted)),
            "{query}"
        );
    };
    check(json!({"limit": 7}), &|_| true);
    check(json!({"q": "e2", "limit": 7}), &|time| time % 5 == 2);
    check(json!({"q": "e2", "source": "B", "limit": 4}), &|time| {
        time % 10 == 7
    });
    check(json!({"source": "a", "limit": 9}), &|time| time % 2 == 0);
    check(json!({"type": "*.1"}), &|time| time % 3 == 1);
    check(
        json!({"since": timestamp(10), "until": timestamp(20)}),
        &|time| (10..20).contains(time),
    );
    check(json!({"status": "received"}), &|time| *time == 3);
    let first = fixture.page(json!({"status": "received"}));
    assert!(
        first.items.is_empty() && first.next.is_some(),
        "a request's work is bounded"
    );
}

#[test]
fn the_status_does_not_depend_on_which_topic_is_read_first() {
    let first = envelope(1, "a:1", "t", "e");
    let (copy, held) = (envelope(2, "a:1", "t", "e"), envelope(3, "a:2", "t", "e"));
    let steps: [&dyn Fn(&mut Fixture); 4] = [
        &|fixture| {
            [&first, &copy, &held]
                .iter()
                .for_each(|event| fixture.take(Holds::Source, event))
        },
        &|fixture| fixture.take(Holds::Core, &first),
        &|fixture| {
            [(&copy, None), (&held, Some("evt_x"))]
                .iter()
                .for_each(|(event, by)| fixture.outcome(event, *by))
        },
        &|fixture| fixture.delivery(&first, "failed"),
    ];
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]] {
        let mut fixture = Fixture::new();
        order.iter().for_each(|step| steps[*step](&mut fixture));
        for (status, time) in [("failed", 1), ("duplicate", 2), ("coalesced", 3)] {
            assert_eq!(
                fixture.times(json!({"status": status})),
                [time],
                "{order:?}"
            );
        }
        let story = fixture
            .index
            .read(|index| story::story(index, &id_of("a:1")))
            .unwrap();
        assert_eq!((story.copies.len(), story.deliveries.len()), (2, 1));
        assert_eq!(story.event.status, EventStatus::Failed);
        let kinds = fixture.index.read(lists::catalog).unwrap();
        assert_eq!((kinds[0].count, &kinds[0].example), (3, &id_of("a:2")));
    }
}

#[test]
fn the_copy_in_core_stays_in_the_story_however_many_follow() {
    let (mut fixture, first) = (Fixture::new(), envelope(1, "a:1", "t", "e"));
    fixture.take(Holds::Core, &first);
    fixture.delivery(&first, "completed");
    (2..1100).for_each(|time| fixture.take(Holds::Source, &envelope(time, "a:1", "t", "e")));
    let story = fixture
        .index
        .read(|index| story::story(index, &id_of("a:1")))
        .unwrap();
    assert_eq!(story.event.status, EventStatus::Delivered);
    assert_eq!(
        (story.copies.len(), story.copies[0].timestamp),
        (501, timestamp(1))
    );
}

#[test]
fn a_replay_settles_a_dead_letter_unless_it_is_cancelled() {
    let (mut fixture, event) = (Fixture::new(), envelope(1, "a:1", "t", "e"));
    fixture.take(Holds::Core, &event);
    for (delivery, status, open) in [
        ("failed", "failed", 1),
        ("pending", "pending", 0),
        ("cancelled", "failed", 1),
        ("failed", "failed", 1),
        ("completed", "delivered", 0),
    ] {
        fixture.delivery(&event, delivery);
        assert_eq!(
            (
                fixture.times(json!({"status": status})),
                fixture.open_letters()
            ),
            (vec![1], open)
        );
    }
}

#[test]
fn expiry_spares_the_story_of_a_dead_letter_until_that_expires() {
    let mut fixture = Fixture::new();
    for time in 0..40 {
        let event = envelope(time, &format!("a:{time}"), "t", "e");
        fixture.take(Holds::Source, &event);
        fixture.delivery(&event, if time == 0 { "failed" } else { "completed" });
    }
    let expire =
        |events, dead| while expiry::expire(&fixture.notes.connection, events, dead).unwrap() {};
    expire(38, 0);
    assert_eq!(fixture.times(json!({})), [39, 38, 0]);
    assert_eq!(fixture.times(json!({"q": "0", "status": "failed"})), [0]);
    expire(2 * HOUR, 2 * HOUR);
    for table in [
        "events",
        "terms",
        "slices",
        "filters",
        "attempts",
        "deliveries",
        "dead_letters",
        "kinds",
        "kind_counts",
        "series",
    ] {
        let left = column::<i64>(
            &fixture.notes.connection,
            &format!("SELECT count(*) FROM {table}"),
            [],
        );
        assert_eq!(left.unwrap(), [0], "{table}");
    }
}

#[test]
fn only_a_sound_file_of_the_same_cluster_is_kept() {
    for (identity, is_damaged, kept) in [
        ("cluster", false, 1),
        ("another", false, 0),
        ("cluster", true, 0),
    ] {
        let mut fixture = Fixture::new();
        fixture.take(Holds::Source, &envelope(1, "a:1", "t", "e"));
        let Fixture {
            index,
            notes,
            directory,
        } = fixture;
        assert!(matches!(
            Index::claim(directory.path()),
            Err(Error::InUse(_))
        ));
        drop(notes);
        if is_damaged {
            fs::File::options()
                .write(true)
                .open(index.path())
                .unwrap()
                .write_all(&[7; 8192])
                .unwrap();
        }
        let count = column::<i64>(
            &index.open(identity).unwrap(),
            "SELECT count(*) FROM events",
            [],
        );
        assert_eq!(count.unwrap(), [kept], "{identity} {is_damaged}");
    }
}
