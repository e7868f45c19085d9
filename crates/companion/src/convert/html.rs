//! Web pages, without what a reader would not see.

use belljar_protocol::{Result, convert::Document};
use encoding_rs::Encoding;
use htmd::{
    Element, HtmlToMarkdown,
    element_handler::{Context, HandlerResult, Handlers},
    node::Node,
    options::{BulletListMarker, HrStyle, NestingDepthLimit, Options},
};
use oxiri::{Iri, IriRef};

use super::formats::{self, damaged, document};

const UNSEEN: &[&str] = &["head", "iframe", "script", "style", "svg", "template"];
/// Twice what browsers lay out.
const MAX_DEPTH: usize = 1024;
const MAX_SPAN: usize = 1000;

/// What relative links start from.
#[derive(Clone)]
struct Base(Option<Iri<String>>);

pub fn convert(html: &str, address: Option<&str>) -> Result<Document> {
    let unreadable = damaged::<std::io::Error>("web page");
    // As for a browser without scripts, so that `noscript` holds elements.
    let builder = || HtmlToMarkdown::builder().scripting_enabled(false);
    let tree = builder().build().html_to_tree(html).map_err(&unreadable)?;
    let root = tree.root();
    let find = |tag| root.find(|node| node.tag_name() == Some(tag));

    let mut base = Base(address.and_then(|address| Iri::parse(address.to_owned()).ok()));
    if let Some(declared) = find("base").and_then(|node| Some(base.resolve(&node.attr("href")?))) {
        base.0 = Iri::parse(declared).ok().or(base.0);
    }
    let (for_links, for_images) = (base.clone(), base);
    let converter = builder()
        .options(Options {
            hr_style: HrStyle::Dashes,
            bullet_list_marker: BulletListMarker::Dash,
            ul_bullet_spacing: 1,
            ol_number_spacing: 1,
            pad_table_cells: false,
            bare_pre_as_code_block: true,
            nesting_depth_limit: NestingDepthLimit::Error(MAX_DEPTH),
            ..Options::default()
        })
        .skip_tags(UNSEEN.to_vec())
        .add_handler(vec!["a"], move |all: &dyn Handlers, it: &Element| link(&for_links, all, it))
        .add_handler(vec!["img"], move |_: &dyn Handlers, it: &Element| image(&for_images, it))
        .add_handler(vec!["table"], table)
        .build();
    let mut markdown = converter.convert(&tree).map_err(&unreadable)?.trim().to_owned() + "\n";

    let title = find("head").and_then(|head| head.find(|node| node.tag_name() == Some("title")));
    let title = title.and_then(|title| Some(one_line(&title.first_child()?.text()?)));
    if let Some(title) = title.filter(|title| !title.is_empty() && find("h1").is_none()) {
        markdown.insert_str(0, &format!("# {title}\n\n"));
    }
    Ok(document("html", markdown, []))
}

/// What a `meta` element names in `start`, a page's beginning in lower case.
pub fn declared_encoding(start: &str) -> Option<&'static Encoding> {
    let mut tags = start.split("<meta").skip(1).filter_map(|rest| rest.split('>').next());
    let (_, rest) = tags.find_map(|tag| tag.split_once("charset"))?;
    let label = rest.split(['=', '"', '\'', ' ', ';', '/']).find(|word| !word.is_empty())?;
    // A page that could be read this far is not UTF-16, whatever it says.
    Some(Encoding::for_label(label.as_bytes())?.output_encoding())
}

impl Base {
    /// In a form that fits between Markdown's parentheses.
    fn resolve(&self, target: &str) -> String {
        let target = target.trim().replace(['\t', '\r', '\n'], "");
        let target = target.replace(' ', "%20").replace('(', "%28").replace(')', "%29");
        let resolve = |base: &Iri<String>| base.resolve(&IriRef::parse(&*target).ok()?).ok();
        self.0.as_ref().and_then(resolve).map_or_else(|| target.clone(), Iri::into_inner)
    }
}

fn link(base: &Base, handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let content = handlers.walk_children_content(element.node, element.context);
    let target = element.node.attr("href").map(|target| base.resolve(&target));
    let leads_away =
        |target: &String| !["javascript:", "data:"].iter().any(|s| target.starts_with(s));
    let Some(target) = target.filter(leads_away).filter(|_| !content.trim().is_empty()) else {
        return Some(content.into());
    };
    let before = &content[..content.len() - content.trim_start().len()];
    let after = &content[content.trim_end().len()..];
    Some(format!("{before}[{}]({target}){after}", one_line(&content)).into())
}

/// An image's own bytes would crowd out the text.
fn image(base: &Base, element: &Element) -> Option<HandlerResult> {
    let target = base.resolve(&element.node.attr("src")?);
    let target = if target.starts_with("data:") { "data:" } else { &target };
    let text = element.node.attr("alt").map(|text| one_line(&text)).unwrap_or_default();
    Some(format!("![{}]({target})", text.replace('[', "\\[").replace(']', "\\]")).into())
}

/// The library's own drops further header rows, ignores spans, and needs `th` cells.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let (mut grid, mut caption) = (Grid::default(), String::new());
    let content = |node: &Node| handlers.walk_children_content(node, Context::BLOCK);
    let is_layout =
        element.node.children().iter().any(|part| {
            part.find(|node| matches!(node.tag_name(), Some("table" | "pre"))).is_some()
        });
    let mut blocks = String::new();
    for part in element.node.children().iter() {
        if part.tag_name() == Some("caption") {
            caption = content(&part);
        }
        for row in part.children().iter().filter(|node| node.tag_name() == Some("tr")) {
            grid.begin_row();
            for cell in
                row.children().iter().filter(|it| matches!(it.tag_name(), Some("td" | "th")))
            {
                let span = |name| cell.attr(name).and_then(|n| n.trim().parse().ok()).unwrap_or(1);
                match is_layout {
                    true => blocks += &format!("{}\n\n", content(&cell).trim()),
                    false => grid.add(content(&cell), span("colspan"), span("rowspan")),
                }
            }
        }
    }
    let body = blocks + &formats::table(&grid.rows);
    Some(format!("\n\n{}\n\n", format!("{}\n\n{body}", caption.trim()).trim()).into())
}

/// Places cells in their columns. What a cell spans besides its own place stays empty.
#[derive(Default)]
struct Grid {
    rows: Vec<Vec<String>>,
    /// For each column, how many rows are filled.
    filled: Vec<usize>,
}

impl Grid {
    fn begin_row(&mut self) {
        self.rows.push(Vec::new());
    }

    fn add(&mut self, text: String, columns: usize, rows: usize) {
        let index = self.rows.len() - 1;
        let row = &mut self.rows[index];
        while self.filled.get(row.len()).is_some_and(|filled| *filled > index) {
            row.push(String::new());
        }
        let place = row.len()..row.len() + columns.clamp(1, MAX_SPAN);
        row.push(text);
        self.filled.resize(self.filled.len().max(place.end), 0);
        self.filled[place].fill(index + rows.clamp(1, MAX_SPAN));
    }
}

fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
