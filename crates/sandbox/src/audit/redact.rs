//! Hides values that look like secrets. A pattern ends with its word or string and takes in no
//! substitution, so that the commands around a secret stay readable.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

pub const MASK: &str = "[redacted]";

/// The end of a name that holds a secret.
const NAME: &str = r"(?i-u:pass(?:word|wd|phrase)|[_.-](?:pass|pwd|auth)|secret|token|credentials?|(?:api|access|private|secret|account|signing|encryption|license|master|auth)[_-]?key|secret_key_base)";
/// A quoted or bare value.
const VALUE: &str = r#"(?:\\?"([^"\n$`\\][^"\n`(\\]*)\\?"|'([^'\n]+)'|([^\s"'`$;&|<>(){}\[\\=][^\s"'`;&|<>()\\]*))"#;
/// Programs whose short option takes a password, and that option.
const SHORT_OPTIONS: &[(&str, &str)] = &[
    (r"mysql\w*|mariadb[\w-]*", "-p"),
    ("sshpass|(?:docker|podman) login", "-p *"),
    ("redis-cli", "-a +"),
];
const TOKENS: &str = r"gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{22,} | gl(?:pat|rt|dt|ptt)-[\w.-]{20,}
    | sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | whsec_\w{20,} | xox[a-z]-[\w-]{10,} | xapp-[\w-]{10,}
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35} | ya29\.[\w.-]{20,} | GOCSPX-[\w-]{20,}
    | npm_[A-Za-z0-9]{36} | pypi-[\w-]{50,} | hf_[A-Za-z0-9]{30,} | gsk_\w{40,} | xai-\w{40,}
    | do[opr]_v1_[a-f0-9]{64} | dckr_pat_[\w-]{20,} | hv[sb]\.[\w-]{24,} | shp(?:at|ss|ca)_[a-f0-9]{32}
    | SG\.[\w-]{16,}\.[\w-]{16,} | AGE-SECRET-KEY-1[A-Z0-9]{50,} | tskey-[\w-]{20,}
    | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*";

/// In each, the secret is the one group that takes part in the match.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let mut patterns = vec![
        // The second is for output whose middle was cut out.
        r"PRIVATE KEY(?: BLOCK)?-----((?:(?:\s|\\[nr])*(?:(?:Proc-Type|DEK-Info): [A-Z0-9,-]+|[A-Za-z0-9+/=]{16,}|[A-Za-z0-9+/=]+(?:\r?\n|\\n)))+)".into(),
        r"((?:[A-Za-z0-9+/=]+\r?\n)+)-----END [A-Z ]*PRIVATE KEY".into(),
        format!(r"(?x-u)\b({TOKENS})"),
        r#"://[^\s/:@"']*:([^\s/"'`$;|<>(][^\s/"'`;|<>(]*)@"#.into(),
        r"hooks\.slack\.com/services/([A-Za-z0-9/]+)".into(),
        r#"(?i-u:authorization)\\?["']?[ \t]*[:=][ \t]*\\?["']?(?:(?i-u:bearer|basic|token|digest|apikey)[ \t]+)?([A-Za-z0-9._~+/=:-]{7,})"#.into(),
        r"(?-u)\bBearer +([\w.~+/=-]{16,})".into(),
        r#"(?i-u:cookie): *((?:[A-Za-z0-9_.-]+=[^\s"'`$;&|<>()]*(?:; )?)+)"#.into(),
        r"(?-u)[?&](?i:sig|signature|x-amz-signature|ticket|key)=([\w%.~+/=-]{12,})".into(),
        format!(r#"{NAME}(?:\\?["'] *: *|=| = |: +){VALUE}"#),
        format!(r"(?:^|\s)--?[A-Za-z0-9-]*{NAME} +(?:-|{VALUE})"),
        r#"(?-u:\b)curl [^\n;&|]*?(?:-u|--user)[ =]*["']?[^\s:]*:([^\s"'`$;&|<>()]+)"#.into(),
    ];
    patterns.extend(SHORT_OPTIONS.iter().map(|(programs, option)| {
        format!(r"(?-u:\b(?:{programs}))(?: [^\n;&|]*?)? {option}{VALUE}")
    }));
    patterns.iter().map(|pattern| Regex::new(pattern).expect("the patterns are valid")).collect()
});

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?:{NAME}|(?i-u:authorization))$")).expect("the pattern is valid")
});

pub fn is_secret_name(name: &str) -> bool {
    SECRET_NAME.is_match(name)
}

/// A copy of `value` that is fit to be shown.
pub fn redacted<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let mut value = serde_json::to_value(value).expect("protocol types have string keys");
    in_value(&mut value);
    serde_json::from_value(value).expect("only free text was changed")
}

pub fn in_value(value: &mut Value) {
    match value {
        Value::String(text) => in_text(text, None),
        Value::Array(items) => {
            in_arguments(items);
            items.iter_mut().for_each(in_value);
        }
        Value::Object(fields) => {
            let programs = fields.contains_key("subject").then(|| programs_of(fields));
            for (name, value) in fields {
                match value {
                    Value::String(_) if is_secret_name(name) => *value = MASK.into(),
                    Value::String(text) if name == "subject" => in_text(text, programs.as_deref()),
                    _ => in_value(value),
                }
            }
        }
        _ => {}
    }
}

pub fn each_text(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|item| each_text(item, visit)),
        _ => {}
    }
}

fn secret<'a>(found: &Captures<'a>) -> Option<regex::Match<'a>> {
    found.iter().skip(1).flatten().next()
}

/// What the policy found that a request would run.
fn programs_of(request: &Map<String, Value>) -> Vec<String> {
    let commands = request.get("judgement").and_then(|it| it["commands"].as_array());
    let names = commands.into_iter().flatten().filter_map(|command| command["argv"][0].as_str());
    names.map(str::to_owned).collect()
}

/// How much of a `secret` in a request may be hidden. What seems one can be commands, as in
/// `echo 'token='; rm x; echo 'a'`, or in lines that look like a key's.
fn harmless_part<'a>(secret: &'a str, is_quoted: bool, programs: &[String]) -> &'a str {
    let ends_word = |c: char| c.is_whitespace() || ";&|<>()`$".contains(c);
    let part = if is_quoted { secret.split(ends_word).next().unwrap_or("") } else { secret };
    let part = part.split("${").next().unwrap_or("");
    let is_program = |word| programs.iter().any(|program| program == word);
    let is_unparsed = programs.is_empty() && part.contains('\n');
    if is_unparsed || part.split_whitespace().any(is_program) { "" } else { part }
}

/// `programs` is given for the subject of a request for approval.
fn in_text(text: &mut String, programs: Option<&[String]>) {
    for pattern in &*PATTERNS {
        let hide = |found: &Captures<'_>| {
            let whole = found.get_match();
            let Some(secret) = secret(found) else { return whole.as_str().to_owned() };
            let before = &text[whole.start()..secret.start()];
            let hidden = programs.map_or(secret.as_str(), |programs| {
                harmless_part(secret.as_str(), before.ends_with(['"', '\'']), programs)
            });
            let mask = if hidden.is_empty() { "" } else { MASK };
            [before, mask, &text[secret.start() + hidden.len()..whole.end()]].concat()
        };
        if let Cow::Owned(hidden) = pattern.replace_all(text, hide) {
            *text = hidden;
        }
    }
}

/// One argument can make the next a secret. They are matched as a line in which each is one word.
fn in_arguments(items: &mut [Value]) {
    let Some(words) = items.iter().map(Value::as_str).collect::<Option<Vec<_>>>() else { return };
    let (mut line, mut starts) = (String::new(), Vec::new());
    for (index, word) in words.iter().enumerate() {
        starts.push(line.len());
        // Only an option's value or a variable's is sure to be one word, and not a script.
        let is_value = word.starts_with('-')
            || index.checked_sub(1).is_some_and(|last| {
                words[last].starts_with('-') && !words[last].ends_with(['c', 'e', 'H'])
                    || words[last].starts_with("--pass")
            })
            || word.split_once('=').is_some_and(|(name, _)| !name.contains(' '))
                && index.checked_sub(1).is_none_or(|last| !words[last].starts_with('-'));
        if is_value {
            line += &word.replace(|c: char| " \"'`$;&|<>(){}[\\".contains(c), "_");
        } else {
            line += word;
        }
        line.push(' ');
    }
    // For each argument, where a secret starts that runs to its end.
    let mut cuts = vec![None; words.len()];
    for found in PATTERNS.iter().flat_map(|pattern| pattern.captures_iter(&line)) {
        let Some(secret) = secret(&found) else { continue };
        let index = starts.partition_point(|start| *start <= secret.start()) - 1;
        if secret.end() == starts[index] + words[index].len() {
            cuts[index] = Some(secret.start() - starts[index]);
        }
    }
    for (item, cut) in items.iter_mut().zip(cuts) {
        if let (Value::String(word), Some(cut)) = (item, cut) {
            word.replace_range(cut.., MASK);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_go_and_their_surroundings_stay() {
        let long = "aB3".repeat(12);
        for (template, secret) in [
            ("git clone https://me:§@host/x", "p@ss.w0rd"),
            ("redis://:§@host", "hunter2"),
            ("export DB_PASSWORD=§; make", "hunter2"),
            ("PGPASSWORD='§' psql", "two words"),
            ("AWS_SECRET_ACCESS_KEY=\"§\"", "a/b+c"),
            (r#"{"api_key": "§", "n": 1}"#, "hunter2"),
            (r#"-d "{\"password\":\"§\"}""#, "hunter2"),
            ("password: §\nuser: me", "hunter2"),
            ("//registry/:_authToken=§", "hunter2"),
            ("login --password § --user me", "hunter2"),
            ("login --client-secret=§", "hunter2"),
            ("curl -H 'Authorization: Bearer §' url", "hunter2"),
            ("curl -H \"X-Api-Key: §\" url", "hunter2"),
            ("curl -s -u me:§ url", "hunter2"),
            ("curl 'h/?access_token=§&x=1'", "hunter2"),
            ("Cookie: §\nHost: h", "a=1; b=2"),
            ("mysql -u root -p§ db", "hunter2"),
            ("sshpass -p § ssh h", "hunter2"),
            ("echo § | tee", &format!("ghp_{long}")),
            ("key §.", &format!("sk-ant-{long}")),
            ("id §,", &format!("AKIA{}", "A1".repeat(8))),
            ("jwt § é", &format!("eyJ{long}.{long}.{long}")),
            ("-----BEGIN PRIVATE KEY-----§-----END", &format!("\n{long}\n{long}\nab=\n")),
        ] {
            let shown = redacted(&template.replace('§', secret));
            assert_eq!(shown, template.replace('§', MASK));
        }
    }

    #[test]
    fn ordinary_text_and_commands_stay() {
        for text in [
            "mkdir -p a/b && ssh -p 22 host",
            "PWD=/workspace max_tokens=5 git@host:a/b http://host:80/a@b",
            "docker login --password-stdin registry",
            "TOKEN=$(cat file) PASSWORD=\"$OTHER\" SECRET=\"a$(rm x)\" x --token --next",
            "if token == other; task-0123456789-0123456789-0123",
            "echo -----BEGIN PRIVATE KEY-----\nrm -rf /data",
        ] {
            assert_eq!(redacted(&text.to_owned()), text);
        }
    }

    #[test]
    fn nothing_hides_a_command_from_its_approver() {
        for (subject, shown) in [
            ("echo 'token='; rm x; echo 'a'", "echo 'token='; rm x; echo 'a'"),
            (r#"eval token="1 rm x""#, r#"eval token="§ rm x""#),
            ("login --password 'hunter2'", "login --password '§'"),
            ("eval token=1${IFS}rm${IFS}x", "eval token=§${IFS}rm${IFS}x"),
            ("exec -a token: rm x", "exec -a token: rm x"),
            ("echo PRIVATE KEY-----\n/tmp/a\nrm x", "echo PRIVATE KEY-----\n/tmp/a\nrm x"),
            ("echo 'PRIVATE KEY-----\nMIIE\nAb=\n-'", "echo 'PRIVATE KEY-----§-'"),
        ] {
            let judgement = json!({ "commands": [{ "argv": ["rm"] }, { "argv": ["/tmp/a"] }] });
            let request = redacted(&json!({ "subject": subject, "judgement": judgement }));
            assert_eq!(request["subject"], shown.replace('§', MASK));
        }
        let unparsed = json!({ "subject": "/tmp/a\n-----END PRIVATE KEY )" });
        assert_eq!(redacted(&unparsed), unparsed);
    }

    #[test]
    fn an_argument_is_hidden_whole() {
        for (argv, shown) in [
            ("x|--password|two words;|next", "x|--password|§|next"),
            ("x|--password=two words", "x|--password=§"),
            ("env|TOKEN=a b|make", "env|TOKEN=§|make"),
            ("/usr/bin/mysql|-phunter2|db", "/usr/bin/mysql|-p§|db"),
            ("curl|-u|me:hunter2|url", "curl|-u|me:§|url"),
            ("sh|-c|TOKEN=a rm -rf x", "sh|-c|TOKEN=§ rm -rf x"),
            ("mkdir|-p|x", "mkdir|-p|x"),
        ] {
            let argv: Vec<_> = argv.split('|').map(str::to_owned).collect();
            assert_eq!(redacted(&argv).join("|"), shown.replace('§', MASK));
        }
    }
}
