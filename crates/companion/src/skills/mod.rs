//! `/v1/skills`.

mod archive;
mod manifest;
mod registry;

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    sync::Mutex,
};

use belljar_protocol::{
    Error, Operation, Reply, Result, Serves,
    skills::*,
    wire::{self, Body},
};
use http::Response;
use http_body_util::{BodyExt, Limited};

use self::registry::{Found, Registry};
use crate::{regular_file, routes::Routes};

/// How many problems or names a message lists.
const MAX_LISTED: usize = 20;
/// A skill's list of packages, and what installs them.
const DEPENDENCIES: [(&str, &str); 2] =
    [("requirements.txt", "pip install -r requirements.txt"), ("package.json", "npm install")];

pub fn register(routes: &mut Routes) {
    routes.streaming(&Rc::new(()), async |_, call, zip| receive(call, zip).await);
    serve(routes, list);
    serve(routes, content);
    serve(routes, delete);
    serve(routes, clear);
}

fn serve<O: Operation>(routes: &mut Routes, work: fn(O, Registry) -> Result<Reply<O::Output>>) {
    routes.json(&Rc::new(()), async move |_, call| in_turn(move |all| work(call, all)).await);
}

/// Off the companion's one thread, and one at a time.
async fn in_turn<T: Send + 'static>(
    work: impl FnOnce(Registry) -> Result<T> + Send + 'static,
) -> Result<T> {
    static TURN: Mutex<()> = Mutex::new(());
    let work = || {
        let _turn = TURN.lock();
        work(Registry::load())
    };
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

async fn receive(call: RegisterSkills, zip: Body) -> Result<Response<Body>> {
    let zip = Limited::new(zip, MAX_ZIP).collect().await;
    let zip = zip.map_err(|error| Error::invalid("file", error))?.to_bytes();
    Ok(wire::json_response(&in_turn(move |registry| add(&call, &zip, registry)).await?))
}

fn add(
    call: &RegisterSkills,
    zip: &[u8],
    mut registry: Registry,
) -> Result<Reply<RegisteredSkills>> {
    let name = call.name.as_deref();
    name.map(manifest::check_name).transpose().map_err(|cause| Error::invalid("name", cause))?;
    // Without a final slash or `.`, so that a folder has one spelling.
    let mut path = PathBuf::from_iter(Path::new(&call.destination()).components());
    let registered = if call.zip {
        archive::install(zip, &path, name, &mut registry)?
    } else if call.path.is_none() {
        return Err(Error::invalid("path", "give a folder as `path`, or a zip file as `file`"));
    } else {
        let is_file = path.metadata().map_err(|e| regular_file::failure(&path, &e))?.is_file();
        if is_file && path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md")) {
            path.pop();
        }
        read_skills(&path, name, "path", &path.to_string_lossy())?
    };
    registered.iter().for_each(|skill| registry.add(skill));
    registry.save()?;
    let hint = listed(registered.iter().filter_map(dependency_hint), " ");
    Ok(Reply::ok(RegisteredSkills { count: registered.len(), registered }).with_hint(hint))
}

/// All the skills at or below `root`, which errors call `shown` and blame on the parameter `field`.
fn read_skills(root: &Path, name: Option<&str>, field: &str, shown: &str) -> Result<Vec<Skill>> {
    let folders = manifest::find(root)?;
    if folders.is_empty() {
        return Err(Error::invalid(field, format_args!("there is no SKILL.md in {shown}")));
    }
    if name.is_some() && folders.len() > 1 {
        let count = folders.len();
        return Err(Error::invalid("name", format_args!("it cannot name {count} skills")));
    }
    let mut skills: Vec<Skill> = Vec::new();
    for folder in folders {
        let file = folder.strip_prefix(root).unwrap_or(&folder).join("SKILL.md");
        let refuse = |cause| Error::invalid(field, format_args!("{}: {cause}", file.display()));
        let skill = manifest::read(&folder, name).map_err(refuse)?.skill;
        if skills.iter().any(|other| other.name == skill.name) {
            return Err(refuse(format!("another skill is named {:?} too", skill.name)));
        }
        skills.push(skill);
    }
    Ok(skills)
}

/// Installing runs code, which is for a command that the policy has judged.
fn dependency_hint(Skill { path, .. }: &Skill) -> Option<String> {
    let needed = DEPENDENCIES.iter().filter(|(file, _)| Path::new(path).join(file).exists());
    let commands = listed(needed.map(|(_, command)| format!("`{command}`")), " and ")?;
    Some(format!("Belljar does not install a skill's packages: run {commands} in {path}."))
}

fn list(call: ListSkills, registry: Registry) -> Result<Reply<SkillList>> {
    let Found { mut skills, problems, .. } = registry.find();
    if let Some(names) = call.names.filter(|names| !names.trim().is_empty()) {
        skills.retain(|name, _| names.split(',').any(|wanted| wanted.trim() == name));
    }
    let skills = skills.into_values().map(|manifest| manifest.skill).collect();
    Ok(Reply::ok(SkillList { skills }).with_hint(left_out(&problems)))
}

fn content(call: GetSkill, registry: Registry) -> Result<Reply<SkillContent>> {
    let mut found = registry.find();
    let manifest = found.skills.remove(&call.name).ok_or_else(|| unknown(&call.name, &found))?;
    let hint = dependency_hint(&manifest.skill);
    let Skill { name, path, .. } = manifest.skill;
    Ok(Reply::ok(SkillContent { name, path, content: manifest.content }).with_hint(hint))
}

fn delete(call: DeleteSkill, mut registry: Registry) -> Result<Reply<Skill>> {
    let mut found = registry.find();
    let manifest = found.skills.remove(&call.name).ok_or_else(|| unknown(&call.name, &found))?;
    registry.remove(&found, &call.name);
    registry.save()?;
    Ok(Reply::ok(manifest.skill))
}

fn clear(_: ClearSkills, mut registry: Registry) -> Result<Reply<ClearedSkills>> {
    let found = registry.find();
    registry.clear(&found);
    registry.save()?;
    Ok(Reply::ok(ClearedSkills { cleared: found.skills.len() }))
}

fn unknown(name: &str, found: &Found) -> Error {
    let names = listed(found.skills.keys().cloned(), ", ").unwrap_or("none".into());
    let problems = left_out(&found.problems).unwrap_or_default();
    Error::not_found(format!("there is no skill {name:?}. Skills: {names}. {problems}").trim_end())
}

fn left_out(problems: &[String]) -> Option<String> {
    Some(format!("Left out: {}", listed(problems.iter().cloned(), "; ")?))
}

fn listed(mut items: impl Iterator<Item = String>, separator: &str) -> Option<String> {
    let list = items.by_ref().take(MAX_LISTED).reduce(|all, item| all + separator + &item)?;
    Some(if items.next().is_some() { list + separator + "…" } else { list })
}
