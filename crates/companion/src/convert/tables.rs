//! Spreadsheets and CSV.

use std::{collections::HashMap, io::Cursor, ops::RangeInclusive};

use belljar_protocol::{
    Error, Result,
    convert::{Document, Parts},
};
use calamine::{Data, ExcelDateTime, Range, Reader, SheetType, open_workbook_auto_from_rs};
use serde_json::json;

use super::formats::{chosen, damaged, document, table, unsupported};

/// Of those that fit equally well, the last is taken: text is likelier to hold a comma than a tab.
const DELIMITERS: [u8; 3] = *b",;\t";
const SAMPLED_RECORDS: usize = 100;

struct Sheet {
    name: String,
    values: Range<Data>,
    formulas: Range<String>,
}

pub fn workbook(bytes: &[u8], parts: &Parts) -> Result<Document> {
    let mut book = open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|_| unsupported())?;
    let all = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = Vec::from_iter(all.map(|sheet| sheet.name.clone()));
    let wanted = parts.sheet_name.as_ref().filter(|name| !name.is_empty());
    if let Some(name) = wanted.filter(|name| !names.contains(name)) {
        let error = Error::refused(format_args!("there is no {name:?} among {names:?}"));
        return Err(Error { field: Some("sheet_name".into()), ..error });
    }
    let mut sheets = Vec::new();
    for name in names.iter().filter(|name| wanted.is_none_or(|wanted| wanted == *name)) {
        let values = book.worksheet_range(name).map_err(damaged("spreadsheet"))?;
        let formulas = book.worksheet_formula(name).unwrap_or_default();
        sheets.push(Sheet { name: name.clone(), values, formulas });
    }
    let longest = sheets.iter().map(Sheet::last_row).max().unwrap_or(0);
    let rows = chosen("row_range", &parts.row_range, longest)?;
    let markdown = Vec::from_iter(sheets.iter().map(|sheet| sheet.markdown(&rows))).join("\n");
    let sizes = sheets.iter().map(|sheet| json!({ "name": sheet.name, "rows": sheet.last_row() }));
    let facts = [
        ("total_sheets", names.len().into()),
        ("sheet_names", names.into()),
        ("sheets", sizes.collect()),
    ];
    Ok(document("spreadsheet", markdown, facts))
}

impl Sheet {
    /// The first and last row and column that are used, counted from 0.
    fn corners(&self) -> Option<((u32, u32), (u32, u32))> {
        let (values, formulas) = (&self.values, &self.formulas);
        let starts = [values.start(), formulas.start()].into_iter().flatten();
        let ends = [values.end(), formulas.end()].into_iter().flatten();
        starts
            .reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))
            .zip(ends.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1))))
    }

    fn last_row(&self) -> usize {
        self.corners().map_or(0, |(_, (row, _))| row as usize + 1)
    }

    /// The first row heads the table, whichever `rows` are shown.
    fn markdown(&self, rows: &RangeInclusive<usize>) -> String {
        let name = &self.name;
        let Some(((top, left), (bottom, right))) = self.corners() else {
            return format!("## {name}\n\n[This sheet is empty.]\n");
        };
        let shown = (top..=bottom).filter(|row| *row == top || rows.contains(&(*row as usize + 1)));
        let cells = |row| Vec::from_iter((left..=right).map(|column| self.cell((row, column))));
        format!("## {name}\n\n{}", table(&Vec::from_iter(shown.map(cells))))
    }

    /// A file that a library wrote has formulas without their results.
    fn cell(&self, place: (u32, u32)) -> String {
        match self.values.get_value(place).unwrap_or(&Data::Empty) {
            Data::Empty => match self.formulas.get_value(place) {
                Some(formula) if !formula.is_empty() => format!("={formula}"),
                _ => String::new(),
            },
            Data::Bool(value) => if *value { "TRUE" } else { "FALSE" }.into(),
            Data::DateTime(time) => moment(time),
            // Spreadsheets show 15 digits, so that 0.1 + 0.2 is 0.3.
            Data::Float(number) => format!("{number:.14e}").parse().unwrap_or(*number).to_string(),
            other => other.to_string(),
        }
    }
}

fn moment(time: &ExcelDateTime) -> String {
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let is_span = time.is_duration() || time.as_f64() < 1.0;
    if let Some(span) = time.as_duration().filter(|_| is_span) {
        let (sign, all) = (if time.as_f64() < 0.0 { "-" } else { "" }, span.num_seconds().abs());
        format!("{sign}{:02}:{:02}:{:02}", all / 3600, all / 60 % 60, all % 60)
    } else if (hour, minute, second) == (0, 0, 0) {
        format!("{year:04}-{month:02}-{day:02}")
    } else {
        format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
    }
}

pub fn csv(text: &str) -> Result<Document> {
    let best = || DELIMITERS.into_iter().max_by_key(|delimiter| fit(text, *delimiter));
    let (delimiter, text) = match text.as_bytes() {
        // Excel's way of naming it.
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (*delimiter, &text[5..]),
        _ => (best().unwrap_or(b','), text),
    };
    let mut rows = Vec::new();
    for record in records(text, delimiter) {
        let record = record.map_err(damaged("CSV table"))?;
        if record.iter().any(|cell| !cell.trim().is_empty()) {
            rows.push(record.iter().map(str::to_owned).collect());
        }
    }
    Ok(document("csv", table(&rows), []))
}

fn records(text: &str, delimiter: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(delimiter);
    reader.from_reader(text.as_bytes()).into_records()
}

/// How many of the first records `delimiter` splits into the same number of cells.
fn fit(text: &str, delimiter: u8) -> usize {
    let mut counts = HashMap::new();
    for record in records(text, delimiter).take(SAMPLED_RECORDS).flatten() {
        *counts.entry(record.len()).or_insert(0) += usize::from(record.len() > 1);
    }
    counts.into_values().max().unwrap_or(0)
}
