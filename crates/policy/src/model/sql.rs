//! Recognises database statements that destroy data: SQL, Redis and MongoDB's shell.

use super::code::{Token, tokens};

pub fn destroys(text: &str) -> bool {
    let tokens = tokens(text, &["--", "/*"]);
    tokens.split(|token| *token == Token::Mark(';')).any(|statement| {
        sql_destroys(statement) || statement.windows(2).enumerate().any(|(at, pair)| {
            matches!(pair, [Token::Word(method), Token::Mark('(')] if mongo_destroys(method, &statement[at + 2..]))
        })
    })
}

fn sql_destroys(statement: &[Token]) -> bool {
    let words = statement.iter().filter_map(|token| match token {
        Token::Word(word) => Some(word.to_ascii_lowercase()),
        _ => None,
    });
    let words: Vec<String> = words.collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let follows =
        |first, second: &[&str]| words.windows(2).any(|w| w[0] == first && second.contains(&w[1]));
    match words[..] {
        ["explain", ..] if !words.contains(&"analyze") => false,
        ["drop", "index" | "trigger" | "function" | "view", ..] => words.contains(&"cascade"),
        [
            "drop" | "truncate" | "delete" | "flushall" | "flushdb" | "del" | "unlink" | "shutdown",
            ..,
        ] => true,
        ["update", ..] => !words.contains(&"where"),
        ["alter", ..] => words
            .windows(2)
            .any(|w| w[0] == "drop" && !["constraint", "default", "not", "index"].contains(&w[1])),
        ["create" | "grant" | "revoke", ..] => false,
        _ => {
            follows("delete", &["from"])
                || follows("detach", &["delete"])
                || follows("drop", &["table", "database", "schema"])
                || follows("truncate", &["table"])
                || words.iter().any(|word| matches!(*word, "flushall" | "flushdb"))
        }
    }
}

fn mongo_destroys(method: &str, arguments: &[Token]) -> bool {
    match method.rsplit('.').next() {
        Some("drop" | "dropDatabase" | "dropAllUsers" | "dropUser" | "deleteMany") => true,
        Some("remove") => arguments.starts_with(&[Token::Mark('{')]),
        _ => false,
    }
}
