//! Finds the plain deletes, writes and commands in inline Python, JavaScript, Perl, Ruby or PHP.
//! It reads tokens and not a tree, so it sees only paths that are written out.

use std::collections::BTreeMap;

use crate::text::{NAME, UNKNOWN, any_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name, with the dots and sigils in it.
    Word(&'a str),
    Text(&'a str),
    Backticks(&'a str),
    Mark(char),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Deed {
    Read(String),
    Write(String),
    Delete(String),
    Shell(String),
    Sql(String),
}

#[derive(Debug, Default)]
pub struct Summary {
    pub deeds: Vec<Deed>,
    pub connects: bool,
    pub evaluates: bool,
    pub serves_shell: bool,
    pub forks_forever: bool,
    pub deletes_remotely: bool,
    pub drops_database: bool,
}

const DELETES: &str = "rmtree|unlink|unlinkSync|rmdir|rmdirSync|removedirs|rm|rmSync|rm_r|rm_rf|rm_f|\
    remove_tree|remove_dir|remove_entry*|removeSync|emptyDirSync|rimraf*";
const QUALIFIED_DELETES: &str = "os.remove|remove|File.delete|Dir.delete|Deno.remove|fs.remove|\
    os.rename|shutil.move|renameSync|*.renameSync|fs.rename|File.rename|FileUtils.mv";
/// Calls that write to their second argument.
const COPIES: &str = "shutil.copy*|shutil.move|os.rename|os.replace|*copyFile|*copyFileSync|*cpSync|\
    *renameSync|fs.rename|FileUtils.cp*|FileUtils.mv";
const CLOUD_LIBRARIES: &str =
    "boto3*|google.cloud*|azure.*|kubernetes*|@aws-sdk/*|aws-sdk|@google-cloud/*";
const CLOUD_DELETES: &str =
    "*.delete|*.delete_*|*.begin_delete*|*.terminate*|*.delete[A-Z]*|Delete*Command";
const DATABASE_DROPS: &str = "*.flushall|*.flushdb|*.flushAll|*.flushDb|*.drop_database|*.dropDatabase|\
    *.drop_collection";
const WRITES: &str = "writeFile|writeFileSync|appendFile|appendFileSync|file_put_contents|\
    write_text|write_bytes|truncate|truncateSync|chmod|chmodSync|chown";
const COMMANDS: &str = "system|popen|Popen|execSync|execFileSync|spawn|spawnSync|shell_exec|\
    passthru|check_call|check_output|getoutput|exec";
const CONNECTS: &str = "*urlopen|requests.*|httpx.*|fetch|http*.get|http*.request|*socket*|*Socket*|\
    fsockopen|net.connect|Net::HTTP*|LWP*|URI.open|axios*";
/// How far an argument is followed, which keeps the scan linear.
const REACH: usize = 48;

pub fn tokens<'a>(mut text: &'a str, comments: &[&str]) -> Vec<Token<'a>> {
    let is_word = |c: char| c.is_alphanumeric() || "_$.".contains(c);
    let mut tokens = vec![];
    while let Some(first) = text.chars().next() {
        let mut length = first.len_utf8();
        if let Some(opener) = comments.iter().find(|opener| text.starts_with(**opener)) {
            let end =
                if *opener == "/*" { text.find("*/").map(|at| at + 2) } else { text.find('\n') };
            length = end.unwrap_or(text.len());
        } else if "'\"`".contains(first) {
            let triple = text.starts_with("'''") || text.starts_with("\"\"\"");
            let (quote, body) = text.split_at(if triple { 3 } else { 1 });
            let mut ends = body.match_indices(quote).map(|(at, _)| at);
            let end = ends.find(|at| !body[..*at].ends_with('\\') || body[..*at].ends_with("\\\\"));
            let body = &body[..end.unwrap_or(body.len())];
            tokens.push(if first == '`' { Token::Backticks(body) } else { Token::Text(body) });
            length = text.len().min(body.len() + 2 * quote.len());
        } else if is_word(first) {
            length = text.find(|c| !is_word(c)).unwrap_or(text.len());
            tokens.push(Token::Word(&text[..length]));
        } else if first == '\n' || !first.is_whitespace() {
            tokens.push(Token::Mark(first));
        }
        text = &text[length..];
    }
    tokens
}

pub fn summarize(source: &str, home: &str) -> Summary {
    let tokens = tokens(source, &["# ", "// "]);
    let mut reader = Reader { home, variables: BTreeMap::new() };
    let mut summary = Summary::default();
    let mut renamed = BTreeMap::new();
    for (at, token) in tokens.iter().enumerate() {
        let after = &tokens[at + 1..tokens.len().min(at + REACH)];
        match (token, after) {
            (Token::Word(name), [Token::Mark('='), value @ ..]) => {
                reader.variables.insert(name, reader.value(value));
            }
            (Token::Word(name), [Token::Word("as"), Token::Word(alias), ..]) => {
                renamed.insert(alias, name);
            }
            (Token::Word(name), _) => {
                let name = renamed.get(name).copied().unwrap_or(name);
                summary.connects |= any_of(CONNECTS, name);
                summary.evaluates |= matches!(*name, "eval" | "exec" | "Function");
                let before = &tokens[at.saturating_sub(REACH)..at];
                summary.deeds.extend(reader.call(name, before, after));
                if any_of(COPIES, name) {
                    summary
                        .deeds
                        .extend(second_argument(after).map(|to| Deed::Write(reader.value(to))));
                }
            }
            // awk's `print > "/path"`, and Perl's `open(F, ">/path")` and `open(F, ">", "/path")`.
            (Token::Mark('>'), [Token::Text(path), ..])
            | (Token::Text(">" | ">>"), [_, Token::Text(path), ..])
                if path.starts_with('/') && at > 0 && tokens[at - 1] != Token::Mark('=') =>
            {
                summary.deeds.push(Deed::Write((*path).into()))
            }
            (Token::Text(text), _) if any_of(">/*|> /*|>>/*|>> /*", text) => {
                summary.deeds.push(Deed::Write(text.trim_start_matches(['>', ' ']).into()))
            }
            _ => {}
        }
    }
    let mentions = |patterns| {
        tokens
            .iter()
            .any(|t| matches!(t, Token::Word(text) | Token::Text(text) if any_of(patterns, text)))
    };
    summary.connects |= mentions("net|http|https") && mentions(".connect|.get|.request|*.connect");
    summary.connects |= mentions("file_get_contents") && mentions("http://*|https://*");
    summary.serves_shell =
        summary.connects && mentions("*dup2|pty.spawn|/bin/*sh|/bin/*sh -i*|sh -i*");
    summary.forks_forever = mentions("fork|os.fork") && mentions("while|loop") && tokens.len() < 16;
    let calls = |patterns| {
        let mut pairs = tokens.windows(2);
        pairs.any(|pair| pair[1] == Token::Mark('(') && any_token(&pair[0], patterns))
    };
    summary.drops_database = calls(DATABASE_DROPS);
    summary.deletes_remotely = mentions(CLOUD_LIBRARIES) && calls(CLOUD_DELETES)
        || summary.connects
            && (calls("requests.delete|httpx.delete|axios.delete") || mentions("DELETE"))
            && !mentions("*localhost*|*127.0.0.1*");
    summary
}

/// What follows the first comma of a call.
fn second_argument<'a>(call: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let mut depth = 0;
    for (at, token) in call.iter().enumerate() {
        match token {
            Token::Mark('(' | '[' | '{') => depth += 1,
            Token::Mark(')' | ']' | '}') => depth -= 1,
            Token::Mark(',') if depth == 1 => return Some(&call[at + 1..]),
            _ => {}
        }
        if depth <= 0 {
            break;
        }
    }
    None
}

struct Reader<'a> {
    home: &'a str,
    variables: BTreeMap<&'a str, String>,
}

impl Reader<'_> {
    fn call(&self, name: &str, before: &[Token], after: &[Token]) -> Option<Deed> {
        let (owner, method) = name.rsplit_once('.').unwrap_or(("", name));
        let inside = after.strip_prefix(&[Token::Mark('(')]);
        if inside.is_none() && !matches!(after.first(), Some(Token::Text(_) | Token::Word(_))) {
            return None;
        }
        let arguments = inside.unwrap_or(after);
        let path = || {
            let on_receiver =
                any_of("write_*|read_*", method) || arguments.first() == Some(&Token::Mark(')'));
            let start =
                before.iter().rposition(|t| matches!(t, Token::Word(w) if w.contains("Path")));
            match (on_receiver, owner) {
                (false, _) => self.value(arguments),
                (true, "") => start.map_or(UNKNOWN.into(), |start| self.value(&before[start..])),
                (true, _) => self.value(&[Token::Word(owner)]),
            }
        };
        let texts = || {
            let call =
                arguments.iter().take_while(|token| !matches!(token, Token::Mark(')' | ';')));
            call.filter_map(|token| if let Token::Text(text) = token { Some(*text) } else { None })
        };
        let deed = if any_of(DELETES, method) || any_of(QUALIFIED_DELETES, name) {
            Deed::Delete(path())
        } else if any_of(WRITES, method)
            || name == "File.write"
            || method == "open" && texts().skip(1).any(|mode| any_of("[wax]|[wax][bt+]|r+", mode))
        {
            Deed::Write(path())
        } else if any_of("open|readFile*|read_text|read_bytes", method) || name == "File.read" {
            Deed::Read(path())
        } else if any_of(COMMANDS, method) && name != "exec" || name.starts_with("subprocess.") {
            Deed::Shell(texts().collect::<Vec<_>>().join(" "))
        } else if any_of("execute|executescript|query", method) {
            Deed::Sql(texts().next()?.into())
        } else {
            return None;
        };
        Some(deed)
    }

    /// The path that an expression spells: its pieces, joined.
    fn value(&self, expression: &[Token]) -> String {
        let mut pieces: Vec<String> = vec![];
        let mut depth = 0_usize;
        for (at, token) in expression.iter().enumerate() {
            let next = expression.get(at + 1);
            match token {
                Token::Mark('(' | '[' | '{') => depth += 1,
                Token::Mark(')' | ']' | '}' | ',' | ';' | '\n') if depth == 0 => break,
                Token::Mark(')' | ']' | '}') => depth -= 1,
                Token::Text("HOME") => pieces.push(self.home.into()),
                Token::Text(text) | Token::Backticks(text) => {
                    let text = text.replacen("$ENV{HOME}", "~", 1).replacen("${HOME}", "~", 1);
                    let text = text
                        .strip_prefix('~')
                        .map_or(text.clone(), |rest| format!("{}{rest}", self.home));
                    pieces.push(match text.find(['{', '$']) {
                        Some(0) => UNKNOWN.into(),
                        Some(at) => format!("{}{NAME}", &text[..at]),
                        None => text,
                    });
                }
                Token::Word(word) if any_of("*.home|*.homedir|HOME|*.HOME", word) => {
                    pieces.push(self.home.into());
                }
                Token::Word(word) if any_of("*cwd|*.pwd", word) => pieces.push(".".into()),
                Token::Word("or" | "for" | "if" | "while") => break,
                Token::Word(word) if any_of("os|fs|path|pathlib", word) => {}
                Token::Word(_)
                    if matches!(next, Some(Token::Mark('(' | '[' | '{') | Token::Text(_))) => {}
                Token::Word(word) => {
                    pieces.push(self.variables.get(word).cloned().unwrap_or(UNKNOWN.into()))
                }
                Token::Mark(_) => {}
            }
            // The argument of `require('os')` is no piece of a path.
            if at >= 2 && any_token(&expression[at - 2], "require|__import__") {
                pieces.pop();
            }
        }
        let value = pieces.join("/");
        if value.is_empty() || value.len() > 512 { UNKNOWN.into() } else { value }
    }
}

fn any_token(token: &Token, patterns: &str) -> bool {
    matches!(token, Token::Word(word) if any_of(patterns, word))
}
