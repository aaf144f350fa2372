use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn verdicts(sources: &[&str], data: &str) -> Vec<Verdict> {
    let filters: Vec<_> = sources
        .iter()
        .map(|s| Filter::compile(s).unwrap())
        .collect();
    let envelope = format!(r#"{{"type":"push","headers":{{"x-a":"b"}},"data":{data}}}"#);
    evaluate(&Vec::from_iter(&filters), &envelope)
}

fn verdict(source: &str, data: &str) -> Verdict {
    verdicts(&[source], data).remove(0)
}

#[test]
fn filters_see_the_envelope() {
    let data = r#"{"n":2,"f":1.5,"big":1e999,"s":"\ud800é","l":[{"k":1}],"o":{"a":null}}"#;
    for source in [
        "data.n > 1 && data.f > 1 && data.n < 2.5 && data.big > 1",
        "type == 'push' && headers['x-a'] == 'b'",
        "data.l.exists(item, item.k == 1) && data.l[0].k in [1, 2]",
        "has(data.o.a) && !has(data.o.b) && size(data.o) == 1",
        "data.s.endsWith('é') && type.matches('^pu')",
        "data.absent == 1 || data.n == 2",
    ] {
        assert_eq!(verdict(source, data), Verdict::Match, "{source}");
    }
    assert_eq!(verdict("data.n > 2", data), Verdict::NoMatch);
}

#[test]
fn a_missing_field_is_told_apart_from_an_error() {
    for data in ["{}", r#"{"a":{}}"#, r#"{"a":null}"#, "null", "[1]"] {
        let found = verdict("data.a.b > 0", data);
        assert!(matches!(found, Verdict::Missing(_)), "{data}: {found:?}");
    }
    assert!(matches!(verdict("context.a", "1"), Verdict::Missing(_)));
    for source in ["data.a > 0", "data.a", "int(data.a) > 0"] {
        let found = verdict(source, r#"{"a":"text"}"#);
        assert!(matches!(found, Verdict::Error(_)), "{source}: {found:?}");
    }
}

#[test]
fn a_verdict_does_not_depend_on_the_other_filters() {
    let (path, whole) = ("!has(data.a.c) && data.a.b > 0", "data.a == null");
    for data in [r#"{"a":null}"#, r#"{"a":3}"#, r#"{"a":{"b":1}}"#] {
        let alone = [verdict(path, data), verdict(whole, data)];
        assert_eq!(verdicts(&[path, whole], data), alone, "{data}");
    }
}

#[test]
fn deep_and_huge_parts_fail_only_the_filters_that_read_them() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let data = format!(
        r#"{{"deep":{deep},"huge":"{}","n":1}}"#,
        "x".repeat(2 << 20)
    );
    let sources = [
        "data.n == 1 && has(data.huge)",
        "size(data.deep) == 1",
        "data.huge == ''",
    ];
    let found = verdicts(&sources, &data);
    assert!(
        matches!(
            found[..],
            [Verdict::Match, Verdict::Error(_), Verdict::Error(_)]
        ),
        "{found:?}"
    );
}

#[test]
fn endless_work_is_cut_short() {
    let list = format!("[{}0]", "0,".repeat(5000));
    let found = verdict("data.all(a, data.all(b, data.all(c, a == c)))", &list);
    assert!(matches!(found, Verdict::Error(_)), "{found:?}");
}

#[test]
fn mistakes_are_found_when_compiling() {
    let error = |source: &str| Filter::compile(source).unwrap_err();
    assert!(error("dta.a == 1").contains("dta is no field"));
    assert!(error("data.a ==").contains("is not CEL"));
    assert!(error(&("1+".repeat(70) + "1")).contains("deeper"));
    for deep in [
        "1+".repeat(1000) + "1",
        "data".to_owned() + &".a".repeat(1000),
        "(".repeat(1000) + "1" + &")".repeat(1000),
    ] {
        assert!(Filter::compile(&deep).is_err());
    }
}

#[test]
fn a_function_must_exist() {
    for source in [
        "type.startswith('p')",
        "nothing(data.a)",
        "data.l.exists(x, _x(x))",
        "data.l.exists(true)",
    ] {
        assert!(Filter::compile(source).is_err(), "{source}");
    }
    assert!(
        Filter::compile("type.startswith('p')")
            .unwrap_err()
            .contains("startswith is no function")
    );
}

#[test]
fn what_could_multiply_a_value_is_refused() {
    for source in [
        "data.items.map(i, data.name + i)",
        "data.items.map(i, data.name)",
        "data.items.map(i, i > 0 ? i : string(data.name))",
        "data.items.map(i, [i, i])",
        "['x'].map(i, i + i)",
        "data.a.map(i, data.b.map(j, 1))",
        &format!("data.items.map(i, '{}')", "x".repeat(500)),
        &format!("[{}]", ["data"; 9].join(",")),
        &["data.a"; 9].join("+"),
    ] {
        let error = Filter::compile(&format!("size({source}) > 0")).unwrap_err();
        assert!(error.contains("too much memory"), "{source}: {error}");
    }
    for source in [
        "'a!' in data.l.map(i, i.k + '!')",
        "data.l.map(i, i.n > data.n ? i.k : i.n) == [1]",
        "data.l.filter(i, i.n + data.n == 3).size() == 1",
        "data.l.exists_one(i, type + i.k == 'pusha')",
        "type.startsWith('p') && timestamp('2027-01-02T00:00:00Z').getFullYear() == 2027",
    ] {
        assert_eq!(
            verdict(source, r#"{"n":2,"l":[{"k":"a","n":1}]}"#),
            Verdict::Match,
            "{source}"
        );
    }
}

#[test]
fn a_slow_filter_is_stopped_and_spends_only_its_own_time() {
    let (a, b) = (Vec::from_iter(0..20_000), Vec::from_iter(20_000..40_000));
    let data = serde_json::json!({"a": a, "b": b}).to_string();
    let found = verdicts(
        &["data.a.exists(x, x in data.b)", "data.a.exists(x, x == 3)"],
        &data,
    );
    assert!(
        matches!(found[..], [Verdict::Error(_), Verdict::Match]),
        "{found:?}"
    );
}

#[test]
fn null_has_no_members_and_no_order() {
    let on_null = |source| verdict(source, r#"{"a":null}"#);
    for source in ["data.a['k'] == 1", "data.a[0] == 1", "!has(data.a.b)"] {
        assert!(matches!(on_null(source), Verdict::Missing(_)), "{source}");
    }
    assert_eq!(
        on_null("!has(data.a) || data.a == null || !has(data.a.b)"),
        Verdict::Match
    );
    assert!(matches!(on_null("data.a > 0"), Verdict::Error(_)));
    assert_eq!(on_null("data.a != null && data.a > 0"), Verdict::NoMatch);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn numbers_and_text_compare_as_in_rust(number: i64, limit: i32, text in "(?s).{0,8}") {
        let data = serde_json::json!({"a": {"n": number, "s": text}, "t": [text]}).to_string();
        let found = verdict(&format!("data.a.n > {limit} && data.a.s == data.t[0]"), &data);
        prop_assert_eq!(found == Verdict::Match, number > limit.into());
    }
}
