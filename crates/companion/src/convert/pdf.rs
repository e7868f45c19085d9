//! The text of a PDF, page by page.

use std::panic::{AssertUnwindSafe, catch_unwind};

use belljar_protocol::{
    Error, Result,
    convert::{Document, Parts},
};
use pdf_extract::{Document as Pdf, PlainTextOutput, output_doc_page};

use super::formats::{chosen, damaged, document};

pub fn convert(bytes: &[u8], parts: &Parts) -> Result<Document> {
    // Loading decrypts a file that opens without a password.
    let pdf = Pdf::load_mem(bytes).map_err(damaged("PDF"))?;
    if pdf.is_encrypted() {
        return Err(Error::refused("the PDF needs a password"));
    }
    let count = pdf.get_pages().len();
    if count == 0 {
        return Err(damaged("PDF")("no page was found"));
    }
    let (mut pages, mut unreadable, mut blank) = (Vec::new(), 0, 0);
    for number in chosen("page_range", &parts.page_range, count)? {
        let text = match page_text(&pdf, number) {
            Some(text) if text.is_empty() => {
                blank += 1;
                "[This page has no text.]".into()
            }
            Some(text) => text,
            None => {
                unreadable += 1;
                "[This page could not be read.]".into()
            }
        };
        pages.push(format!("## Page {number}\n\n{text}\n"));
    }
    let warning = match (unreadable, blank) {
        (0, 0) => None,
        (0, _) => Some(format!("{blank} of the pages have no text. Scans need OCR.")),
        _ => Some(format!("{unreadable} of the pages could not be read; try `pdftotext`.")),
    };
    Ok(Document { warning, ..document("pdf", pages.join("\n"), [("total_pages", count.into())]) })
}

/// The library panics on fonts that it does not know, which must not cost the other pages.
fn page_text(pdf: &Pdf, number: usize) -> Option<String> {
    let (mut text, number) = (String::new(), number.try_into().ok()?);
    let extract = || output_doc_page(pdf, &mut PlainTextOutput::new(&mut text), number);
    catch_unwind(AssertUnwindSafe(extract)).ok()?.ok()?;
    let lines = text.trim().lines().map(str::trim_end);
    Some(Vec::from_iter(lines).join("\n").replace('\0', "\u{fffd}"))
}
