//! Tells which keys stay out of the log, since one by one they can spell a password.

/// How the names of the keys that begin a shortcut start.
const COMMANDS: &str = "alt cmd command control ctrl meta option super win";
/// How the names of the keys that type a character start.
const CHARACTERS: &str = "add backquote backslash bracket comma decimal digit divide equal key \
    minus multiply num period plus quote semicolon slash space subtract";

/// Whether `keys`, which are joined by `+`, type a character ahead of any shortcut.
pub(crate) fn types_text(keys: &str) -> bool {
    let keys = keys.to_ascii_lowercase().replace(['_', ' '], "");
    let is_among = |key: &str, names: &str| names.split(' ').any(|name| key.starts_with(name));
    let is_name = |key: &str| key.len() > 1 && key.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let mut plain = keys.split('+').take_while(|key| !is_among(key, COMMANDS));
    plain.any(|key| !is_name(key) || is_among(key, CHARACTERS))
}
