//! Skills, and documents as Markdown.

use belljar_protocol::{
    Error, Operation, Reply, Result,
    convert::ConvertToMarkdown,
    skills::{GetSkill, ListSkills, Skill},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Outcome, Sandbox, catalog::Catalog};

/// Characters of a document in one answer.
const PAGE: usize = 50_000;

pub fn add_tools(tools: &mut Catalog) {
    tools.add(
        "sandbox_load_skill",
        "Skills are instructions for particular tasks. Without `name`, list them and what each is \
         for. With it, load that skill; do so before a task that it covers.",
        &[ListSkills::INFO, GetSkill::INFO],
        load_skill,
    );
    tools.add(
        "sandbox_convert_to_markdown",
        "Read a web page, PDF, Word, PowerPoint or Excel file, CSV table or notebook as Markdown. \
         A page's scripts are not run.",
        &[ConvertToMarkdown::INFO],
        convert,
    );
}

#[derive(Deserialize, JsonSchema)]
struct LoadSkill {
    name: Option<String>,
}

async fn load_skill(sandbox: Sandbox, call: LoadSkill) -> Result<Outcome> {
    if let Some(name) = call.name.filter(|name| !name.is_empty()) {
        let Reply { data, hint, .. } = sandbox.call(GetSkill { name }).await?;
        let text = format!("The files of this skill are in {}.\n\n{}", data.path, data.content);
        return Ok(Outcome::text(text).and_hint(hint));
    }
    let Reply { data, hint, .. } = sandbox.call(ListSkills { names: None }).await?;
    let line = |skill: &Skill| match skill.metadata.get("description").and_then(|it| it.as_str()) {
        Some(about) => format!("- {}: {}\n", skill.name, about.trim().replace('\n', " ")),
        None => format!("- {}\n", skill.name),
    };
    let list: String = data.skills.iter().map(line).collect();
    Ok(Outcome::text(if list.is_empty() { "There are no skills." } else { &list }).and_hint(hint))
}

#[derive(Deserialize, JsonSchema)]
struct Convert {
    /// A path, or a file:, http:, https: or data: URI.
    uri: String,
    /// Characters to skip, to go on with a long document.
    #[serde(default)]
    offset: usize,
}

async fn convert(sandbox: Sandbox, Convert { uri, offset }: Convert) -> Result<Outcome> {
    let Reply { data, hint, .. } = sandbox.call(ConvertToMarkdown { uri }).await?;
    let total = data.chars().count();
    if offset > total {
        return Err(Error::invalid("offset", format_args!("the document has {total} characters")));
    }
    let next = offset + PAGE;
    let cut = (next < total)
        .then(|| format!("Cut at {next} of {total} characters. Go on with offset {next}."));
    let page: String = data.chars().skip(offset).take(PAGE).collect();
    let page = if page.is_empty() { "There is no text." } else { &page };
    Ok(Outcome::text(page).and_hint(cut).and_hint(hint))
}
