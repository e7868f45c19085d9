//! What reads the other side's bytes neither panics nor depends on how they are cut.

use belljar_fuzz as fuzz;
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use serde_json::Value;

use crate::{
    ByteSize, Span,
    frame::{self, Control, Frame},
    guard::{Decision, Ruling},
    json::count_values,
    tracker::{self, Author, Batch, Edit, Message},
    wire::{self, Body},
    wrapper::Wrapper,
};

fn in_pieces(bytes: &[u8], size: usize) -> Body {
    let pieces = Vec::from_iter(bytes.chunks(size).map(Bytes::copy_from_slice));
    wire::streamed(stream::iter(pieces).map(Ok))
}

/// The items up to the first error.
fn items<T>(stream: impl Stream<Item = std::io::Result<T>>) -> Vec<T> {
    let good = stream.take_while(|item| std::future::ready(item.is_ok())).map(Result::unwrap);
    good.collect().now_or_never().expect("all of the body is there")
}

#[test]
fn frames() {
    let frames = [
        Frame::Output("text".into()),
        Frame::Control(Control::Exit(3)),
        Frame::Control(Control::Keys(vec![1, 2])),
    ];
    let seed = frames.each_ref().map(Frame::encode).concat();
    assert_eq!(items(frame::read(in_pieces(&seed, 1))), frames);
    fuzz::bytes(&[seed], |bytes| {
        let read = |size| items(frame::read(in_pieces(bytes, size)));
        assert_eq!(read(3), read(usize::MAX));
    });
}

#[test]
fn calls_and_lines() {
    let line = wire::to_json(&Ruling { ticket: 7, decision: Decision::Wait("é\n".into()) });
    fuzz::bytes(&[[&line[..], b"\n", &line, b"\nrest"].concat()], |bytes| {
        let lines = |size| items(wire::read_json_lines::<Value>(in_pieces(bytes, size), 1000));
        assert_eq!(lines(3), lines(usize::MAX));
        let parameters = wire::split(in_pieces(bytes, 3)).now_or_never().unwrap();
        let first = bytes.iter().position(|byte| *byte == b'\n').map(|end| &bytes[..=end]);
        assert_eq!(parameters.ok().map(|(line, _)| line).as_deref(), first);
    });
}

#[test]
fn tracker_frames() {
    let mut batch = Batch::default();
    for edit in [Edit::Open(b"a"), Edit::Chunk(0, b"text"), Edit::Close { mode: 0o644, size: 4 }] {
        batch.push(edit);
    }
    let commit = Message::Commit(Author::Earlier { recent: vec![b"a".to_vec().into()] });
    fuzz::bytes(&[[batch.take(), tracker::frame(&commit)].concat()], |bytes| {
        let read = |size| {
            let frames = items(tracker::read::<Message>(in_pieces(bytes, size)));
            Vec::from_iter(frames.iter().map(|frame| match frame {
                tracker::Frame::Edits(edits) => format!("{:?}", edits.decode().ok()),
                tracker::Frame::Value(message) => format!("{message:?}"),
            }))
        };
        assert_eq!(read(3), read(usize::MAX));
    });
}

#[test]
fn no_value_of_json_goes_uncounted() {
    fn values(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(values).sum(),
            Value::Object(fields) => fields.values().map(|field| 1 + values(field)).sum(),
            _ => 0,
        }
    }
    fuzz::bytes(&[r#"{"a":[1,"\\",{"b\"":null}],"c":"\u0022,"}"#, "[[1,2],[3]]"], |json| {
        let count = count_values(json);
        assert!(serde_json::from_slice(json).ok().is_none_or(|value| values(&value) <= count + 1));
    });
}

#[test]
fn sizes_and_spans_can_be_written_and_read_again() {
    fuzz::text(&["512M", "1.5 GiB", "90s", "0.25", "7d"], |text| {
        if let Ok(size) = text.parse::<ByteSize>() {
            assert_eq!(size.to_string().parse(), Ok(size));
        }
        if let Ok(span) = text.parse::<Span>() {
            let again: Span = span.to_string().parse().unwrap();
            assert!(again.0.abs_diff(span.0).as_micros() < 1);
        }
    });
}

#[test]
fn a_wrappers_command_is_no_longer_than_its_script() {
    let seeds = [
        "source /s && eval 'echo \"a b\"' < /dev/null && pwd -P >| /tmp/claude-1-cwd",
        "__CODEX_SNAPSHOT_A=1\nexec /bin/bash -c 'ls -l'",
        "shopt -u promptvars x; (trap 'jobs -p > \"$_bgpids_file\"' EXIT\nls\n)\n__code=$?\nexit $__code",
    ];
    fuzz::text(&seeds, |script| {
        let found = Wrapper::of(&["bash", "-c", script].map(String::from));
        assert!(found.and_then(Wrapper::command).is_none_or(|it| it.len() <= script.len()));
    });
}
