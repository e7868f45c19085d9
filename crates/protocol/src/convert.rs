//! `/v1/util`: documents and web pages as Markdown.

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{AbsolutePath, Error, Guarded, Result, Subject, Touch, operation::operations};

operations! {
    /// Convert a web page, PDF, Word, PowerPoint or Excel file, CSV table or notebook to Markdown.
    "convert.markdown": ConvertToMarkdown => String, Changes, Json,
        Post "/v1/util/convert_to_markdown";
    /// Convert a part of a document, for the editor's `view`.
    "convert.document": ConvertDocument => Document, Reads, Json;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConvertToMarkdown {
    /// A path, or a `file:`, `http:`, `https:` or `data:` URI.
    pub uri: String,
}

/// What a URI names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    File(AbsolutePath),
    Web(String),
    Data(String),
}

impl ConvertToMarkdown {
    /// Follows from the parameters alone, so that the policy judges the path that is read.
    pub fn source(&self) -> Result<Source> {
        let invalid = |cause: &str| Error::invalid("uri", cause);
        let uri = self.uri.trim();
        let (scheme, rest) = uri.split_once(':').unwrap_or_default();
        let path = match scheme.to_ascii_lowercase().as_str() {
            _ if uri.is_empty() => return Err(invalid("it cannot be empty")),
            "http" | "https" => return Ok(Source::Web(uri.into())),
            "data" => return Ok(Source::Data(uri.into())),
            "file" => {
                let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//"));
                let path = percent_decode_str(path.unwrap_or(rest)).decode_utf8().ok();
                let path = path.filter(|path| path.starts_with('/'));
                path.ok_or_else(|| invalid("expected file:///PATH, in UTF-8"))?.into()
            }
            _ if uri.starts_with('/') => uri.to_owned(),
            _ if rest.starts_with("//") => {
                return Err(invalid("expected a path, or a file:, http:, https: or data: URI"));
            }
            _ => format!("{}/{uri}", crate::places::workspace()),
        };
        path.try_into().map(Source::File).map_err(|cause: String| invalid(&cause))
    }
}

/// It counts as a change so that a download is recorded before it begins.
impl Guarded for ConvertToMarkdown {
    fn subject(&self) -> Subject<'_> {
        match self.source() {
            Ok(Source::File(path)) => Subject::Files(vec![(Touch::Read, path.to_string())]),
            _ => Subject::Nothing,
        }
    }

    fn summary(&self) -> Value {
        match self.source() {
            Ok(Source::Data(uri)) => json!({ "uri": "data:", "length": uri.len() }),
            _ => json!({ "uri": self.uri }),
        }
    }

    fn is_step(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConvertDocument {
    pub path: AbsolutePath,
    pub parts: Parts,
}

impl Guarded for ConvertDocument {
    fn subject(&self) -> Subject<'_> {
        Subject::Files(vec![(Touch::Read, self.path.to_string())])
    }
}

/// As the editor's parameters of the same names. An empty range is all.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Parts {
    pub page_range: Vec<i64>,
    pub slide_range: Vec<i64>,
    pub row_range: Vec<i64>,
    pub sheet_name: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Document {
    pub markdown: String,
    /// Its `format`, and how many pages, slides or sheets it has.
    pub metadata: Map<String, Value>,
    /// What could not be converted.
    pub warning: Option<String>,
}

#[test]
fn a_uri_names_one_path() {
    let source = |uri: &str| ConvertToMarkdown { uri: uri.into() }.source().ok();
    let file = |path: &str| Some(Source::File(path.parse().unwrap()));
    for uri in ["file:///a b", "FILE:/a%20b", "file://localhost/a%20b", " /a b\n"] {
        assert_eq!(source(uri), file("/a b"), "{uri}");
    }
    assert_eq!(source("/a%20b"), file("/a%20b"));
    assert_eq!(source("10:30.csv"), file("/workspace/10:30.csv"));
    for uri in ["", "file://host/a", "file://localhosts/a", "file:///%00", "ftp://host/a"] {
        assert_eq!(source(uri), None, "{uri}");
    }
}
