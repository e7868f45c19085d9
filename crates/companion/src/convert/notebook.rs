//! Jupyter notebooks, with the text that their cells printed.

use belljar_protocol::{Result, convert::Document};
use serde_json::Value;

use super::formats::{damaged, document};

pub fn convert(text: &str) -> Result<Document> {
    let notebook: Value = serde_json::from_str(text).map_err(damaged("notebook"))?;
    let cells = notebook["cells"].as_array().ok_or("it has no `cells`");
    let cells = cells.map_err(damaged("notebook"))?;
    let about = &notebook["metadata"];
    let language = about["language_info"]["name"].as_str();
    let language = language.or(about["kernelspec"]["language"].as_str()).unwrap_or("python");

    let mut blocks = Vec::new();
    for cell in cells {
        let source = joined(&cell["source"]);
        blocks.push(match cell["cell_type"].as_str() {
            Some("markdown") => source.trim_end().to_owned(),
            Some("code") => fenced(language, &source),
            _ => fenced("", &source),
        });
        let outputs = cell["outputs"].as_array().into_iter().flatten();
        blocks.extend(outputs.map(|output| fenced("output", &printed(output))));
    }
    blocks.retain(|block| !block.is_empty());
    Ok(document("ipynb", blocks.join("\n\n") + "\n", []))
}

fn printed(output: &Value) -> String {
    match output["output_type"].as_str() {
        Some("stream") => joined(&output["text"]),
        Some("error") => format!("{}: {}", joined(&output["ename"]), joined(&output["evalue"])),
        _ => joined(&output["data"]["text/plain"]),
    }
}

/// Text is stored whole, or as a list of lines.
fn joined(text: &Value) -> String {
    match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        whole => whole.as_str().unwrap_or_default().into(),
    }
}

fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    match text.trim_end() {
        "" => String::new(),
        text => format!("{fence}{language}\n{text}\n{fence}"),
    }
}
