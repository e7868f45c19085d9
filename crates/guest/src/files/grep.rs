//! Searching contents, with ripgrep's engine.
//!
//! A first pass counts the matches of each file, in parallel. A second reads out only those on the
//! page that was asked for, so results are in a stable order and memory does not grow with `offset`.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    thread,
};

use belljar_protocol::{
    Error, Reply,
    file::{FileErrorType, FileGrep, FileSearch, FileSearched, GrepMatch, GrepMatches},
    lock,
};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkFinish, SinkMatch, sinks,
};
use ignore::types::{Types, TypesBuilder};
use rustix::fs::FileType;

use super::{
    content::MAX_TEXT,
    failure::{Failure, Result},
    ignored::{Globs, IgnoreFiles},
    place, text,
    walk::Walk,
};

const DEFAULT_MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_SEARCH_RESULTS: usize = 10_000;
const MAX_THREADS: usize = 4;
/// For a compiled pattern, and for each thread's cache of it.
const MAX_PATTERN_MEMORY: usize = 10 << 20;

pub fn search(call: FileSearch) -> Result<Reply<FileSearched>> {
    let matcher = matcher(false).build(&call.regex).map_err(|e| Error::invalid("regex", e))?;
    let mut page = Page::new(0, MAX_SEARCH_RESULTS, 0, 0);
    page.fill_from_named(&mut searcher().build(), &matcher, &call.file)?;
    let (line_numbers, matches) =
        page.matches.into_iter().map(|found| (found.line_number - 1, found.line_content)).unzip();
    Ok(Reply::ok(FileSearched { file: call.file, matches, line_numbers, truncated: page.full }))
}

pub fn grep(call: FileGrep) -> Result<Reply<GrepMatches>> {
    let matcher = matcher(call.multiline)
        .case_insensitive(call.case_insensitive)
        .fixed_strings(call.fixed_strings)
        .build(&call.pattern)
        .map_err(|error| Error::invalid("pattern", error))?;
    let (before, after) = (call.context_before.0, call.context_after.0);
    let mut page = Page::new(call.offset, call.max_results.0, before, after);
    let mut reader =
        searcher().multi_line(call.multiline).before_context(before).after_context(after).build();

    let (files_searched, hint) = if place::locate(&call.path)?.metadata()?.is_dir() {
        let mut survey = Survey::run(&call, &matcher)?;
        for (path, count) in std::mem::take(&mut survey.matching) {
            if count <= page.skip {
                page.skip -= count;
            } else if !page.full {
                // A file that has gone since the first pass has no matches.
                let _ = place::open_listed(&path)
                    .and_then(|(file, _)| page.fill(&mut reader, &matcher, &path, &file));
            }
        }
        page.full |= survey.walk.cut;
        (survey.searched, survey.hint())
    } else {
        page.fill_from_named(&mut reader, &matcher, &call.path)?;
        (1, None)
    };
    let found = GrepMatches {
        path: call.path,
        pattern: call.pattern,
        match_count: page.matches.len(),
        files_searched,
        files_matched: page.matches.chunk_by(|a, b| a.file == b.file).count(),
        matches: page.matches,
        truncated: page.full,
    };
    Ok(Reply::ok(found).with_hint(hint))
}

fn matcher(multiline: bool) -> RegexMatcherBuilder {
    let mut builder = RegexMatcherBuilder::new();
    // With `crlf`, `$` also matches before a CRLF. It must come before `line_terminator`.
    builder
        .multi_line(true)
        .crlf(true)
        .line_terminator((!multiline).then_some(b'\n'))
        .dot_matches_new_line(multiline)
        .size_limit(MAX_PATTERN_MEMORY)
        .dfa_size_limit(MAX_PATTERN_MEMORY);
    builder
}

fn searcher() -> SearcherBuilder {
    let mut builder = SearcherBuilder::new();
    builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_TEXT));
    builder
}

/// The first pass. Files are handed out in order, so those counted are always the first ones.
struct Survey {
    walk: Walk,
    ignore_files: IgnoreFiles,
    include: Globs,
    exclude: Globs,
    types: Types,
    /// Matches still needed to fill the page and know whether more follow.
    wanted: usize,
    matching: Vec<(PathBuf, usize)>,
    searched: usize,
    too_large: usize,
    unreadable: usize,
}

impl Survey {
    fn run(call: &FileGrep, matcher: &RegexMatcher) -> Result<Self> {
        let mut types = TypesBuilder::new();
        if let Some(name) = &call.file_type {
            types.add_defaults().select(name);
        }
        let survey = Mutex::new(Self {
            include: Globs::new("include", &call.path, &call.include)?,
            exclude: Globs::new("exclude", &call.path, &call.exclude)?,
            types: types.build().map_err(|error| Error::invalid("type", error))?,
            walk: Walk::new(&call.path, if call.recursive { usize::MAX } else { 1 })?,
            ignore_files: IgnoreFiles::new(&call.path),
            wanted: call.offset.saturating_add(call.max_results.0 + 1),
            matching: Vec::new(),
            searched: 0,
            too_large: 0,
            unreadable: 0,
        });
        let work = || Self::work(&survey, call, &matcher.clone());
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
                // At the sandbox's limit on processes, this thread does it all.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        let mut survey = survey.into_inner().unwrap_or_else(PoisonError::into_inner);
        survey.matching.sort_unstable();
        Ok(survey)
    }

    fn work(survey: &Mutex<Self>, call: &FileGrep, matcher: &RegexMatcher) {
        let max_size = call.max_file_size.map_or(DEFAULT_MAX_FILE_SIZE, |size| size.0);
        let mut searcher = searcher().multi_line(call.multiline).build();
        let mut next = lock(survey).next_file(call);
        while let Some((path, wanted)) = next {
            let mut count = 0;
            let searched = place::open_listed(&path).and_then(|(file, metadata)| {
                let counter = sinks::Bytes(|_, _| {
                    count += 1;
                    Ok(count < wanted)
                });
                (metadata.len() <= max_size)
                    .then(|| searcher.search_file(matcher, &file, counter))
                    .transpose()
            });
            let mut survey = lock(survey);
            match searched {
                Ok(Some(())) => survey.searched += 1,
                Ok(None) => survey.too_large += 1,
                Err(_) => survey.unreadable += 1,
            }
            if count > 0 {
                survey.wanted = survey.wanted.saturating_sub(count);
                survey.matching.push((path, count));
            }
            next = survey.next_file(call);
        }
    }

    fn next_file(&mut self, call: &FileGrep) -> Option<(PathBuf, usize)> {
        while self.wanted > 0 {
            let entry = self.walk.next()?;
            let (path, is_folder) = (&entry.path, entry.is_folder());
            // `include` outweighs ignore files, but only its own name opens a folder such as `.git`.
            let asked_for = || match is_folder {
                true => call.include.iter().any(|glob| glob.split('/').any(|n| entry.name() == n)),
                false => self.include.matches(path, false),
            };
            let hidden = self.ignore_files.hide(&entry) && !asked_for();
            if hidden || self.exclude.matches(path, is_folder) {
                self.walk.prune();
            } else if is_folder {
                self.ignore_files.enter(path);
            } else if entry.kind == FileType::RegularFile
                && (self.include.is_empty() || self.include.covers(path, false))
                && !self.types.matched(path, false).is_ignore()
            {
                return Some((entry.path, self.wanted));
            }
        }
        None
    }

    fn hint(&self) -> Option<String> {
        let skipped = [(self.too_large, "over max_file_size"), (self.unreadable, "unreadable")];
        let skipped = skipped.into_iter().filter(|(count, _)| *count > 0);
        let notes = skipped.map(|(count, why)| format!("Files left out as {why}: {count}."));
        notes.chain(self.walk.hint()).reduce(|all, note| format!("{all} {note}"))
    }
}

/// The second pass.
#[derive(Default)]
struct Page {
    skip: usize,
    limit: usize,
    before: usize,
    after: usize,
    matches: Vec<GrepMatch>,
    bytes: usize,
    /// A match did not fit.
    full: bool,

    file: String,
    binary: bool,
    /// The file's last lines.
    recent: VecDeque<String>,
    /// The matches from here on still lack lines after them.
    unfinished: usize,
}

impl Page {
    fn new(skip: usize, limit: usize, before: usize, after: usize) -> Self {
        Self { skip, limit, before, after, ..Self::default() }
    }

    fn fill(
        &mut self,
        searcher: &mut Searcher,
        matcher: &RegexMatcher,
        path: &Path,
        file: &File,
    ) -> io::Result<()> {
        self.file = path.display().to_string();
        self.recent.clear();
        self.unfinished = self.matches.len();
        searcher.search_file(matcher, file, self)
    }

    /// For a file that the caller named, where passing over it in silence would mislead.
    fn fill_from_named(
        &mut self,
        searcher: &mut Searcher,
        matcher: &RegexMatcher,
        path: &Path,
    ) -> Result<()> {
        self.fill(searcher, matcher, path, &place::open_file(path)?.0)?;
        match self.binary {
            true => Err(Failure::new(FileErrorType::DecodeError, "It is a binary file")),
            false => Ok(()),
        }
    }

    /// Gives a line to the matches around it.
    fn pass(&mut self, line: &[u8], takers: usize) {
        if self.before + self.after == 0 {
            return;
        }
        let line = text::shown(line);
        for found in &mut self.matches[self.unfinished..takers] {
            let lines = found.context_after.get_or_insert_default();
            if lines.len() < self.after {
                lines.push(line.clone());
                self.bytes += line.len();
            }
            self.unfinished += usize::from(lines.len() == self.after);
        }
        self.recent.push_back(line);
        if self.recent.len() > self.before {
            self.recent.pop_front();
        }
    }
}

impl Sink for Page {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let earlier = self.matches.len();
        if self.skip > 0 {
            self.skip -= 1;
        } else if earlier == self.limit || self.bytes > MAX_TEXT {
            self.full = true;
        } else {
            let line_content = found.lines().map(text::shown).collect::<Vec<_>>().join("\n");
            self.bytes += line_content.len() + self.recent.iter().map(String::len).sum::<usize>();
            self.matches.push(GrepMatch {
                file: self.file.clone(),
                line_number: found.line_number().expect("the searcher counts lines"),
                line_content,
                context_before: (self.before > 0).then(|| self.recent.clone().into()),
                context_after: (self.after > 0).then(Vec::new),
            });
            if self.after == 0 {
                self.unfinished = self.matches.len();
            }
        }
        let takers = earlier.max(self.unfinished);
        found.lines().for_each(|line| self.pass(line, takers));
        Ok(!self.full || self.unfinished < self.matches.len())
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        self.pass(context.bytes(), self.matches.len());
        Ok(true)
    }

    fn finish(&mut self, _: &Searcher, finish: &SinkFinish) -> io::Result<()> {
        self.binary = finish.binary_byte_offset().is_some();
        Ok(())
    }
}
