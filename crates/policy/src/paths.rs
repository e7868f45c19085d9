//! Compares the paths that rules name with those that commands touch.

use std::borrow::Cow;

use crate::{
    scope::{Scope, below, resolve},
    text::{HOLES, WILDCARDS, wildcard},
};

/// The absolute forms of a rule's path. One in the workspace applies under each of its paths.
fn absolute<'a>(pattern: &'a str, scope: &Scope) -> Vec<Cow<'a, str>> {
    let pattern = if pattern == "/" { pattern } else { pattern.trim_end_matches('/') };
    let relative = scope.workspaces.first().and_then(|root| below(root, pattern));
    // Also where the runtime has the workspace elsewhere.
    let relative = relative.or_else(|| below(belljar_protocol::WORKSPACE, pattern));
    match (pattern.strip_prefix('~'), relative) {
        (Some(rest), _) => vec![format!("{}{rest}", scope.home).into()],
        (_, None) if pattern.starts_with(['/', '*']) => vec![pattern.into()],
        _ => {
            let rest = relative.unwrap_or(pattern);
            scope.workspaces.iter().map(|root| resolve(root, rest).into()).collect()
        }
    }
}

/// Whether `path` is, or is below, what `pattern` names; with `maybe`, whether it could reach that.
pub fn path_matches(pattern: &str, path: &str, scope: &Scope, maybe: bool) -> bool {
    absolute(pattern, scope).iter().any(|pattern| {
        let could_name = || {
            let mut parts = path.split('/');
            pattern.split('/').all(|name| {
                parts.next().is_some_and(|part| {
                    let hidden = name.starts_with('.') && !part.starts_with('.');
                    wildcard(name, part)
                        || !hidden && !name.contains(WILDCARDS) && wildcard(part, name)
                })
            })
        };
        wildcard(pattern, path)
            || wildcard(&format!("{}/*", pattern.trim_end_matches('/')), path)
            // Copying into or out of a folder names only the folder.
            || maybe && pattern.strip_suffix("/*").is_some_and(|folder| wildcard(folder, path))
            || maybe && path.contains(WILDCARDS) && could_name()
    })
}

/// Whether deleting `path` takes along what `pattern` names.
pub fn holds(path: &str, pattern: &str, scope: &Scope) -> bool {
    !path.contains(HOLES)
        && absolute(pattern, scope).iter().any(|named| below(path, named).is_some())
}
