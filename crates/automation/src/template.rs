//! `{{ variable }}` in an automation's own text. What is put in is never read again.

use belljar_protocol::{Error, Result};

use crate::event::{Event, is_variable, unknown};

/// Half of what one environment variable can hold.
const MAX_VALUE: usize = 64 << 10;

/// Text, each with the name that follows it. Braces around anything but a name are text.
fn pieces(template: &str) -> Vec<(&str, Option<&str>)> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (open, _) in template.match_indices("{{") {
        let inside = template[open + 2..].split_once("}}").map(|(inside, _)| inside);
        if let Some(inside) = inside.filter(|inside| is_name(inside.trim())) {
            pieces.push((&template[start..open], Some(inside.trim())));
            start = open + inside.len() + 4;
        }
    }
    pieces.push((&template[start..], None));
    pieces
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

fn names(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).into_iter().filter_map(|(_, name)| name)
}

pub fn check(field: &str, template: &str) -> Result<()> {
    let wrong = names(template).find(|name| !is_variable(name));
    wrong.map_or(Ok(()), |name| Err(Error::invalid(field, unknown(name))))
}

pub fn names_a_variable(text: &str) -> bool {
    names(text).any(is_variable)
}

pub fn render(template: &str, event: &Event) -> String {
    let mut rendered = String::new();
    for (text, name) in pieces(template) {
        rendered += text;
        let value = name.map(|name| event.values(name).join(", ")).unwrap_or_default();
        rendered += &value[..value.floor_char_boundary(MAX_VALUE)].replace('\0', "");
        if value.len() > MAX_VALUE {
            rendered += "\n[cut at 64 KiB]";
        }
    }
    rendered
}

#[test]
fn an_events_text_is_not_expanded() {
    let payload = serde_json::json!({"a": [{"b": 1}, {"b": "x"}]});
    let event = Event { text: "{{ sender }}".into(), payload, ..Event::default() };
    let template = "{{text}} {{ payload.a.b }} {{ payload.a.1.b }}{{ payload.z }} {{ .Id }} {{";
    assert_eq!(render(template, &event), "{{ sender }} 1, x x {{ .Id }} {{");
    assert!(check("prompt", "{{ titel }}").is_err());
}

#[test]
fn fuzz_only_variables_are_replaced() {
    belljar_fuzz::text(&["a {{ text }}{{{payload.é.0}}} {{ .Id }} {{ {{x}} }} {{"], |template| {
        let rendered = render(template, &Event::default());
        assert!(names(template).next().is_some() || rendered == template);
    });
}
