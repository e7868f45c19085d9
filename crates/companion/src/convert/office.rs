//! Word and PowerPoint files.

use anytomd::{
    ConversionOptions, ConversionResult, Converter,
    converter::{docx::DocxConverter, pptx::PptxConverter},
};
use belljar_protocol::{
    Result,
    convert::{Document, Parts},
};

use super::formats::{chosen, damaged, document};

/// How the library begins every slide but the first.
const NEXT_SLIDE: &str = "\n\n---\n\n## Slide ";

pub fn word(bytes: &[u8]) -> Result<Document> {
    let read = DocxConverter.convert(bytes, &ConversionOptions::default());
    let read = read.map_err(damaged("Word file"))?;
    Ok(Document { warning: warning(&read), ..document("docx", read.markdown, []) })
}

pub fn slides(bytes: &[u8], parts: &Parts) -> Result<Document> {
    let read = PptxConverter.convert(bytes, &ConversionOptions::default());
    let read = read.map_err(damaged("PowerPoint file"))?;
    let all = read.markdown.trim_end().strip_prefix("## Slide ");
    let all = Vec::from_iter(all.into_iter().flat_map(|all| all.split(NEXT_SLIDE)));
    let slide = |number: usize| format!("## Slide {}\n", all[number - 1]);
    let shown = Vec::from_iter(chosen("slide_range", &parts.slide_range, all.len())?.map(slide));
    let document = document("pptx", shown.join("\n"), [("total_slides", all.len().into())]);
    Ok(Document { warning: warning(&read), ..document })
}

fn warning(read: &ConversionResult) -> Option<String> {
    let first = read.warnings.first()?;
    Some(format!("Parts may be missing ({} warnings): {}", read.warnings.len(), first.message))
}
