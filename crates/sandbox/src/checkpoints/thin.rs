//! Keeps a history within its bounds.
//!
//! Where checkpoints go, their steps are merged into one record, so that an undo across the gap
//! still leaves the user's own edits alone.

use std::{collections::HashSet, io};

use belljar_protocol::checkpoint::Cause;
use belljar_store::content::{Objects, OnConflict, Reachable, Tree};
use jiff::{SignedDuration, Timestamp};

use super::{
    journal::{self, Entry, History, Journal, Origin, Record},
    notes::{self, Intent},
    plan, report,
};

/// So many of the latest checkpoints all stay, if they fit. Thinning begins at twice as many.
const RECENT: usize = 500;

pub fn is_due(history: &History, budget: u64) -> bool {
    let unnamed = journal::records(history).rev().filter(|record| record.origin.name.is_none());
    let is_new = |record: &&Record| record.origin.cause != Cause::Merged;
    is_over(history, budget) || unnamed.take(2 * RECENT).take_while(is_new).count() == 2 * RECENT
}

/// What must stay can be over the budget by itself, and is then not copied again at every commit.
fn is_over(history: &History, budget: u64) -> bool {
    let collected = history.entries().iter().find_map(|entry| match entry {
        Entry::Collected(bytes) => Some(*bytes),
        _ => None,
    });
    history.bytes() > budget.max(collected.map_or(0, |bytes| bytes + bytes / 4))
}

/// The `own` trees stay too. Unless it is over its budget, only `collect` makes the store smaller.
pub fn thin(history: &mut History, budget: u64, own: &[Tree], collect: bool) -> io::Result<()> {
    if Intent::exists(history.folder()) {
        return Ok(());
    }
    let collect = collect || is_over(history, budget);
    let (mut entries, reachable) = survey(history, budget, own, collect)?;
    if let Some(reachable) = &reachable {
        entries.retain(|entry| !matches!(entry, Entry::Collected(_)));
        entries.insert(0, Entry::Collected(reachable.bytes));
    }
    history.rewrite(entries, reachable.as_ref())
}

/// The entries that stay, and if `collect` the objects.
pub fn survey(
    history: &mut History,
    budget: u64,
    own: &[Tree],
    collect: bool,
) -> io::Result<(Vec<Entry>, Option<Reachable>)> {
    let journal = Journal::of(history);
    let last_step = journal.latest(Cause::Step).first().map(|first| first.step());
    let (records, undone): (Vec<Record>, _) =
        (journal.records.into_iter().cloned().collect(), journal.undone);
    let last = records.last().map(|last| last.id);
    let must_stay = |record: &Record| {
        record.origin.name.is_some()
            || Some(record.id) == last
            || Some(record.step()) == last_step && Some(record.id + RECENT as u64) > last
    };
    let mut kept: HashSet<_> =
        records.iter().filter(|record| must_stay(record)).map(|record| record.id).collect();
    let mut entries: Vec<_> = history
        .entries()
        .iter()
        .filter(|entry| {
            matches!(entry, Entry::TaggedLate(_) | Entry::Collected(_) | Entry::Applied(_))
        })
        .cloned()
        .collect();
    entries.push(Entry::Excluded(journal::excluded(history).into()));

    let remembered = notes::recall(history.folder()).map(|(tree, _)| tree);
    let (objects, mut reachable) = (&mut history.objects, Reachable::default());
    let add = |reachable: &mut Reachable, objects: &mut Objects, record: &Record| {
        [record.before, record.tree, record.vetted]
            .into_iter()
            .filter(|_| collect)
            .try_for_each(|tree| reachable.add(objects, tree))
    };
    records
        .iter()
        .filter(|record| must_stay(record))
        .try_for_each(|record| add(&mut reachable, objects, record))?;
    for record in worth_keeping(&records) {
        add(&mut reachable, objects, record)?;
        if reachable.bytes > budget / 4 * 3 {
            break;
        }
        kept.insert(record.id);
    }

    let (mut thinned, mut gap) = (Vec::new(), Vec::new());
    for record in records {
        if kept.contains(&record.id) {
            thinned.extend(merged(objects, &std::mem::take(&mut gap), &undone)?);
            thinned.push(record);
        } else if record.is_ours() {
            gap.push(record);
        }
    }
    let mut reachable = Reachable::default();
    thinned.iter().try_for_each(|record| add(&mut reachable, objects, record))?;
    let applied = entries.iter().flat_map(|entry| match entry {
        Entry::Applied(application) => &application.trees[..],
        _ => &[],
    });
    for tree in own.iter().chain(applied).copied().chain(remembered).filter(|_| collect) {
        if objects.has_tree(tree)? {
            reachable.add(objects, tree)?;
        }
    }
    entries.extend(thinned.into_iter().map(|record| Entry::Record(record.into())));
    Ok((entries, collect.then_some(reachable)))
}

/// Newest first: all recent ones, then the last of each hour for a day, then of each day.
fn worth_keeping(records: &[Record]) -> impl Iterator<Item = &Record> {
    let (now, mut periods) = (Timestamp::now(), HashSet::new());
    let is_worth = move |(age, record): &(usize, &Record)| {
        let hours =
            if now.duration_since(record.time) < SignedDuration::from_hours(24) { 1 } else { 24 };
        *age < RECENT || periods.insert((hours, record.time.as_second() / 3600 / hours))
    };
    records.iter().rev().enumerate().filter(is_worth).map(|(_, record)| record)
}

/// One record with the changes of all in `gap`.
fn merged(
    objects: &mut Objects,
    gap: &[Record],
    undone: &HashSet<u64>,
) -> io::Result<Option<Record>> {
    let (Some(first), Some(last)) = (gap.first(), gap.last()) else { return Ok(None) };
    let (before, _) = plan::revert(objects, last.tree, gap, OnConflict::Keep)?;
    let undid = gap
        .iter()
        .flat_map(|record| &record.origin.undid)
        .filter(|id| **id < first.id && undone.contains(id));
    let origin = Origin {
        began: first.origin.began,
        undid: undid.copied().collect(),
        ..Origin::new(Cause::Merged, "earlier steps")
    };
    let counts = report::counts(&objects.diff(before, last.tree)?);
    Ok(Some(Record { before, vetted: first.vetted, counts, origin, ..last.clone() }))
}
