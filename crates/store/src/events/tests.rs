use std::{ops::ControlFlow, time::Duration};

use tempfile::TempDir;

use super::*;

const SMALL: Limits = Limits { bytes: Some(200 << 10), age: None };

/// Events of sandboxes `a` and `b` in turn, from 1970.
fn log_of(count: usize) -> (Store, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("db")).unwrap();
    add(&store, count);
    (store, folder)
}

fn add(store: &Store, count: usize) {
    let event = |index: usize| NewEvent {
        header: Header {
            time: 0,
            sandbox: ["a", "b"][index % 2].into(),
            workspace: None,
            actor: format!("actor {index}"),
            action: None,
            kind: "notice".into(),
            verdict: None,
        },
        payload: format!("{index:300}"),
    };
    store.append(&(0..count).map(event).collect::<Vec<_>>()).unwrap();
}

fn trim(store: &Store, limits: Limits) {
    while store.trim(limits).unwrap() {}
}

fn faults_after(store: &Store, sql: &str) -> String {
    store.with(|db| db.execute_batch(sql)).unwrap();
    store.verify(&[]).unwrap().faults.join("; ")
}

fn with_content(store: &Store) -> Vec<u64> {
    let mut found = Vec::new();
    let visit = |event: StoredEvent| {
        found.extend(event.payload.map(|_| event.link.seq));
        ControlFlow::Continue(())
    };
    store.events(&Selection::default(), visit).unwrap();
    found
}

#[test]
fn every_column_is_covered() {
    for change in [
        "time = 1",
        "sandbox = 'c'",
        "workspace = ''",
        "actor = 'x'",
        "action = 1",
        "kind = 'input'",
        "verdict = 'allow'",
        "payload_hash = zeroblob(32)",
        "hash = zeroblob(32)",
        "hash = x'00'",
    ] {
        let sql = format!("UPDATE events SET {change} WHERE seq = 3");
        assert!(faults_after(&log_of(5).0, &sql).contains("event 3"), "{change}");
    }
}

#[test]
fn retention_bounds_the_log_and_spares_what_is_pinned() {
    let (store, _folder) = log_of(5000);
    store.pin("checkpoint", "a", 10, Some(15)).unwrap();
    assert!(store.exceeds(SMALL).unwrap());
    trim(&store, SMALL);
    assert!(!store.exceeds(SMALL).unwrap());
    let kept = with_content(&store);
    assert_eq!(kept[..3], [11, 13, 15]);
    assert!(kept[3] > 4000 && kept.contains(&4900));
    let found = store.verify(&[]).unwrap();
    assert!(found.faults.is_empty() && found.base > 4000, "{found:?}");

    store.unpin("checkpoint").unwrap();
    trim(&store, SMALL);
    assert!(with_content(&store)[0] > 4000);
    assert_eq!(faults_after(&store, ""), "");
    store.checkpoint().unwrap();
    assert!(store.shrink().unwrap() > 1 << 20);
}

#[test]
fn age_drops_contents_and_leaves_headers() {
    let (store, _folder) = log_of(5);
    trim(&store, Limits { bytes: None, age: Some(Duration::from_mins(1)) });
    let found = store.verify(&[]).unwrap();
    assert_eq!((found.events, found.without_content, found.faults.len()), (6, 5, 0));
}

#[test]
fn retention_hides_no_tampering_with_what_it_leaves() {
    for sql in [
        "UPDATE events SET actor = 'x' WHERE seq = 11",
        "UPDATE payloads SET json = '' WHERE seq = 11",
        "DELETE FROM payloads WHERE seq = 11",
        "DELETE FROM payloads WHERE seq = 11; DELETE FROM events WHERE seq = 11",
    ] {
        let (store, _folder) = log_of(1000);
        store.pin("conversation", "a", 10, Some(15)).unwrap();
        trim(&store, SMALL);
        assert_ne!(faults_after(&store, sql), "", "{sql}");
        add(&store, 1000);
        trim(&store, SMALL);
        assert_ne!(faults_after(&store, ""), "", "{sql}");
    }
}
