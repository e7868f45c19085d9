//! What users give: the names of things, and variables.

pub const MAX_NAME: usize = 64;

/// Whether `name` has only letters, digits and that `punctuation`, and is neither empty nor long.
pub fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// A blank one counts as unset, as container tools pass those on.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
