//! Turns the YAML data into JSON, with an index of programs. Loading a profile then parses a few
//! rules, and a program's description is parsed only when a command names it.

use std::{collections::BTreeMap, env, error::Error, fs, path::Path};

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    for (name, profile) in documents("profiles")? {
        fs::write(Path::new(&out).join(name).with_extension("json"), profile.to_string())?;
    }
    let mut index = BTreeMap::new();
    let mut sources = Vec::new();
    for (file, programs) in documents("programs")? {
        for (names, program) in programs.as_object().ok_or("programs must be a mapping")? {
            for name in names.split_whitespace() {
                if index.insert(name.to_owned(), sources.len()).is_some() {
                    return Err(format!("{file}: {name} is described twice").into());
                }
            }
            sources.push(program.to_string());
        }
    }
    let index = Vec::from_iter(index);
    let code = format!(
        "static INDEX: &[(&str, usize)] = &{index:?};\nconst COUNT: usize = {};\n\
         static SOURCES: [&str; COUNT] = {sources:?};\n",
        sources.len()
    );
    Ok(fs::write(Path::new(&out).join("programs.rs"), code)?)
}

fn documents(folder: &str) -> Result<BTreeMap<String, Value>, Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut documents = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let options = serde_saphyr::options! { strict_booleans: true };
        let text = fs::read_to_string(entry.path())?;
        let value = serde_saphyr::from_str_with_options(&text, options)
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        documents.insert(name, value);
    }
    Ok(documents)
}
