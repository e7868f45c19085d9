//! Tells a document's format, and holds what the formats share.

use std::{fmt::Display, io::Cursor, ops::RangeInclusive, path::Path};

use belljar_protocol::{
    Error, Result,
    convert::{Document, Parts},
};
use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;
use zip::ZipArchive;

use super::{html, notebook, office, pdf, source::Input, tables};

/// The container of `.xls` and `.doc`, and of any Office file with a password.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

/// A binary format goes by its content; text by its media type, and then by its name.
pub fn convert(input: &Input, parts: &Parts) -> Result<Document> {
    let bytes = &input.bytes[..];
    // Readers accept a little before a PDF's header, and some servers do add it.
    let start = &bytes[..bytes.len().min(1024)];
    let header = start.windows(5).position(|word| word == b"%PDF-");
    let is_said_to_be_pdf = input.media_type.as_deref() == Some("application/pdf")
        || input.path.to_ascii_lowercase().ends_with(".pdf");
    if let Some(header) = header.filter(|at| *at == 0 || is_said_to_be_pdf) {
        pdf::convert(&bytes[header..], parts)
    } else if bytes.starts_with(b"PK\x03\x04") {
        let archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged("Office or zip file"))?;
        let has = |name| archive.index_for_name(name).is_some();
        if has("word/document.xml") {
            office::word(bytes)
        } else if has("ppt/presentation.xml") {
            office::slides(bytes, parts)
        } else {
            tables::workbook(bytes, parts)
        }
    } else if bytes.starts_with(COMPOUND_FILE) {
        tables::workbook(bytes, parts)
    } else {
        convert_text(input)
    }
}

fn convert_text(input: &Input) -> Result<Document> {
    let extension = Path::new(&input.path).extension().unwrap_or_default().to_ascii_lowercase();
    let start = String::from_utf8_lossy(&input.bytes[..input.bytes.len().min(2048)]);
    let start = start.trim_start_matches('\u{feff}').trim_start().to_ascii_lowercase();
    let format = match (input.media_type.as_deref(), extension.to_str().unwrap_or_default()) {
        (Some("text/html" | "application/xhtml+xml"), _) => "html",
        (Some("text/csv" | "text/tab-separated-values"), _) | (_, "csv" | "tsv") => "csv",
        (Some("application/x-ipynb+json"), _) | (_, "ipynb") => "ipynb",
        (_, "html" | "htm" | "xhtml") => "html",
        _ if start.starts_with("<!doctype html") || start.starts_with("<html") => "html",
        _ => "text",
    };
    let given = input.charset.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
    let encoding = given.or_else(|| html::declared_encoding(&start).filter(|_| format == "html"));
    let (text, encoding, lossy) = encoding.unwrap_or(UTF_8).decode(&input.bytes);
    if text.contains('\0') && format != "html" {
        return Err(unsupported());
    }
    let mut document = match format {
        "html" => html::convert(&text, input.address.as_deref())?,
        "csv" => tables::csv(&text)?,
        "ipynb" => notebook::convert(&text)?,
        _ => document("text", text.replace("\r\n", "\n"), []),
    };
    if lossy {
        let name = encoding.name();
        document.warning = Some(format!("Bytes that are not {name} are shown as \u{fffd}."));
    }
    Ok(document)
}

pub fn document<const N: usize>(
    format: &str,
    markdown: String,
    facts: [(&str, Value); N],
) -> Document {
    let facts = [("format", format.into())].into_iter().chain(facts);
    let metadata = facts.map(|(name, value)| (name.into(), value)).collect();
    Document { markdown, metadata, warning: None }
}

pub fn unsupported() -> Error {
    Error::refused(
        "this binary file cannot be converted. The formats are HTML, PDF, DOCX, PPTX, Excel, ODS, \
         CSV, notebooks and text, without a password",
    )
}

pub fn damaged<E: Display>(format: &str) -> impl Fn(E) -> Error {
    move |error| Error::refused(format_args!("it is not a readable {format}: {error}"))
}

/// Which of `count` things the parameter `field` asks for, counted from 1. It may reach past the end.
pub fn chosen(field: &str, range: &[i64], count: usize) -> Result<RangeInclusive<usize>> {
    let number = |number: i64| usize::try_from(number).ok();
    let ends = match *range {
        [] => return Ok(1..=count),
        [first, -1] => number(first).zip(Some(count)),
        [first, last] => number(first).zip(number(last)),
        _ => return Err(Error::invalid(field, "expected a first and a last number")),
    };
    match ends {
        Some((first, last)) if (1..=last.min(count)).contains(&first) => {
            Ok(first..=last.min(count))
        }
        _ => {
            let error = Error::refused(format_args!("{range:?} is not within 1 to {count}"));
            Err(Error { field: Some(field.into()), ..error })
        }
    }
}

/// A table whose first row is its header. The cells are Markdown already.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut table = String::new();
    for (index, row) in rows.iter().enumerate().filter(|_| width > 0) {
        for column in 0..width {
            let cell = row.get(column).map_or("", |cell| cell.trim()).replace('|', "\\|");
            let lines = cell.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
            table += &format!("| {} ", Vec::from_iter(lines).join("<br>"));
        }
        table += "|\n";
        // One long row pads all others. What is this long will be refused.
        if table.len() > super::MAX_MARKDOWN {
            break;
        }
        if index == 0 {
            table += &format!("{}|\n", "| --- ".repeat(width));
        }
    }
    table
}

#[test]
fn a_range_may_reach_past_the_end_but_not_begin_there() {
    let of_five = |range: &[i64]| chosen("page_range", range, 5).ok();
    assert_eq!(of_five(&[]), Some(1..=5));
    assert_eq!(of_five(&[2, 9]), Some(2..=5));
    assert_eq!(of_five(&[5, -1]), Some(5..=5));
    for range in [&[0, 1][..], &[6, 9], &[3, 2], &[-1, -1], &[1], &[1, 2, 3]] {
        assert_eq!(of_five(range), None, "{range:?}");
    }
}
