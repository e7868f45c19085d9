//! `sudo` in a sandbox from an image. It is the guest's executable, started by the workload under
//! that name or a package manager's, and has no right that its caller lacks.

use std::{
    collections::VecDeque,
    convert::Infallible,
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use belljar_linux::superuser::{self, PACKAGE_MANAGERS};
use rustix::process::{getegid, geteuid};

const USAGE: &str =
    "usage: sudo [-EHn] [-u USER] [-g GROUP] [-D FOLDER] [-i | -s] [NAME=VALUE]... COMMAND";
/// Each long option, and the letter that it stands for.
const LONG: &[(&str, u8)] = &[
    ("askpass", b'A'),
    ("chdir", b'D'),
    ("group", b'g'),
    ("help", b'h'),
    ("list", b'l'),
    ("login", b'i'),
    ("non-interactive", b'n'),
    ("preserve-env", b'E'),
    ("preserve-groups", b'P'),
    ("prompt", b'p'),
    ("remove-timestamp", b'K'),
    ("reset-timestamp", b'k'),
    ("set-home", b'H'),
    ("shell", b's'),
    ("stdin", b'S'),
    ("user", b'u'),
    ("validate", b'v'),
    ("version", b'V'),
];
const TAKE_VALUE: &[u8] = b"Dgpu";
/// Those that are about passwords, which nobody is asked for, do nothing.
const FLAGS: &[u8] = b"AEHKPSVhiklnsv";

#[derive(Debug, Default, PartialEq)]
struct Request {
    /// Each letter, with its value if it takes one.
    options: Vec<(u8, String)>,
    variables: Vec<(OsString, OsString)>,
    command: Vec<OsString>,
}

/// `None` unless the executable was started under one of its other names.
pub fn main() -> Option<ExitCode> {
    let mut arguments = env::args_os();
    let called = PathBuf::from(arguments.next()?);
    let name = called.file_name()?.to_str()?;
    let outcome = match name {
        "sudo" => Request::parse(arguments.collect()).and_then(Request::run),
        _ if PACKAGE_MANAGERS.contains(&name) => run_as_root(name, arguments).map(drop),
        _ => return None,
    };
    let Err(error) = outcome else { return Some(ExitCode::SUCCESS) };
    eprintln!("{name}: {error}");
    // The exec gate refuses with EPERM.
    Some(if error.kind() == io::ErrorKind::PermissionDenied { 126 } else { 1 }.into())
}

fn run_as_root(name: &str, arguments: env::ArgsOs) -> io::Result<Infallible> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let (own, path) = (identity(superuser::PROGRAM.as_ref()), env::var_os("PATH"));
    let folders =
        path.iter().flat_map(env::split_paths).chain(["/usr/bin", "/sbin"].map(Into::into));
    let mut candidates = folders.map(|folder| folder.join(name));
    let real = candidates.find(|path| identity(path).is_some_and(|found| Some(found) != own));
    let real = real.ok_or_else(|| io::Error::other("command not found"))?;
    superuser::assume(0, 0)?;
    Err(Command::new(real).args(arguments).exec())
}

impl Request {
    fn parse(mut words: VecDeque<OsString>) -> io::Result<Self> {
        let mut request = Self::default();
        let unknown = |word: &str| io::Error::other(format!("{word} is not supported\n{USAGE}"));
        while let Some(word) = words.pop_front() {
            let bytes = word.as_bytes();
            let text = word.to_string_lossy();
            let mut take = |letter: u8, attached: Option<&str>| {
                let next = || Some(words.pop_front()?.to_string_lossy().into_owned());
                let value = match TAKE_VALUE.contains(&letter) {
                    true => attached.map(String::from).or_else(next),
                    false => FLAGS.contains(&letter).then(String::new),
                };
                value
                    .map(|value| request.options.push((letter, value)))
                    .ok_or_else(|| unknown(&text))
            };
            if word == "--" {
                break;
            } else if let Some(long) = text.strip_prefix("--") {
                let (name, value) =
                    long.split_once('=').map_or((long, None), |(a, b)| (a, Some(b)));
                let known = LONG.iter().find(|(known, _)| *known == name);
                take(known.ok_or_else(|| unknown(&text))?.1, value)?;
            } else if let Some(letters) = text.strip_prefix('-') {
                for (at, letter) in letters.bytes().enumerate() {
                    take(letter, letters.get(at + 1..).filter(|rest| !rest.is_empty()))?;
                    if TAKE_VALUE.contains(&letter) {
                        break;
                    }
                }
            } else if let Some(at @ 1..) = bytes.iter().position(|byte| *byte == b'=')
                && !bytes[..at].contains(&b'/')
            {
                let [name, value] = [&bytes[..at], &bytes[at + 1..]].map(OsStr::from_bytes);
                request.variables.push((name.into(), value.into()));
            } else {
                words.push_front(word);
                break;
            }
        }
        Ok(Self { command: words.into(), ..request })
    }

    fn value(&self, letter: u8) -> Option<&str> {
        self.options.iter().rfind(|(given, _)| *given == letter).map(|(_, value)| &**value)
    }

    fn has(&self, letters: &[u8]) -> bool {
        letters.iter().any(|letter| self.value(*letter).is_some())
    }

    fn run(self) -> io::Result<()> {
        if self.has(b"hV") {
            println!("Belljar's sudo: root within this sandbox only\n{USAGE}");
        } else if self.has(b"l") {
            println!("(ALL : ALL) NOPASSWD: ALL");
        } else if !self.command.is_empty() || self.has(b"is") {
            self.execute()?;
        } else if !self.has(b"Kkv") {
            return Err(io::Error::other(USAGE));
        }
        Ok(())
    }

    fn execute(&self) -> io::Result<Infallible> {
        let account = Account::find("user", "/etc/passwd", self.value(b'u').unwrap_or("#0"))?;
        let group = match self.value(b'g') {
            Some(group) => Account::find("group", "/etc/group", group)?.id,
            None => account.field(3).and_then(|id| id.parse().ok()).unwrap_or(account.id),
        };
        let home = account.field(5).unwrap_or("/");
        let shell = match env::var("SHELL") {
            Ok(own) if !self.has(b"i") => own,
            _ => account.field(6).unwrap_or("/bin/sh").into(),
        };
        let mut argv = self.command.clone();
        if self.has(b"is") {
            let script = (!argv.is_empty()).then(|| ["-c".into(), script(&argv)]);
            let login = self.has(b"i").then(|| "-l".into());
            argv = [shell.into()]
                .into_iter()
                .chain(login)
                .chain(script.into_iter().flatten())
                .collect();
        }

        let mut command = Command::new(&argv[0]);
        let name = account.field(0).unwrap_or_default();
        command.args(&argv[1..]).envs([("USER", name), ("LOGNAME", name)]);
        command.env("SUDO_USER", env::var_os("USER").unwrap_or_default());
        command.env("SUDO_UID", geteuid().as_raw().to_string());
        command.env("SUDO_GID", getegid().as_raw().to_string());
        if self.has(b"Hi") || !self.has(b"E") {
            command.env("HOME", home);
        }
        command.envs(self.variables.iter().cloned());
        if let Some(folder) = self.value(b'D') {
            let failed = |error| io::Error::other(format!("{folder}: {error}"));
            env::set_current_dir(folder).map_err(failed)?;
        } else if self.has(b"i") {
            env::set_current_dir(home).ok();
        }
        superuser::assume(account.id, group)?;
        let (error, program) = (command.exec(), argv[0].display());
        Err(match error.kind() {
            io::ErrorKind::NotFound => io::Error::other(format!("{program}: command not found")),
            kind => io::Error::new(kind, format!("{program}: {error}")),
        })
    }
}

/// A line of `/etc/passwd` or `/etc/group`.
struct Account {
    id: u32,
    line: String,
}

impl Account {
    /// `wanted` is a name, or `#` and an id, which need not be listed.
    fn find(kind: &str, file: &str, wanted: &str) -> io::Result<Self> {
        let number = wanted.strip_prefix('#').and_then(|id| id.parse().ok());
        let text = fs::read(file).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let parse = |line: &str| {
            Some(Self { id: line.split(':').nth(2)?.parse().ok()?, line: line.into() })
        };
        let mut listed = text.lines().filter_map(parse);
        (listed.find(|it| Some(it.id) == number || it.field(0) == Some(wanted)))
            .or_else(|| Some(Self { id: number?, line: String::new() }))
            .ok_or_else(|| io::Error::other(format!("unknown {kind} {wanted}")))
    }

    fn field(&self, index: usize) -> Option<&str> {
        self.line.split(':').nth(index).filter(|field| !field.is_empty())
    }
}

/// As in the real `sudo`, the shell expands variables in the words, and nothing else.
fn script(words: &[OsString]) -> OsString {
    let quote = |word: &OsString| {
        let escaped = word.as_bytes().iter().flat_map(|&byte| {
            b"\"\\`("
                .contains(&byte)
                .then_some(&b"\"\\"[..])
                .map_or(vec![byte], |before| [before, &[byte], b"\""].concat())
        });
        [&b"\""[..], &escaped.collect::<Vec<_>>(), b"\""].concat()
    };
    OsStr::from_bytes(&words.iter().map(quote).collect::<Vec<_>>().join(&b' ')).into()
}

#[test]
fn options_end_at_the_command() {
    let parse = |text: &str| Request::parse(text.split(' ').map(Into::into).collect());
    let request = parse("-Enupostgres --group=a -D /srv --preserve-env=A B=c=d ls -u x=y").unwrap();
    assert_eq!(b"ugD".map(|letter| request.value(letter)), ["postgres", "a", "/srv"].map(Some));
    assert!(request.has(b"E") && request.has(b"n") && !request.has(b"is"));
    assert_eq!(request.variables, [("B".into(), "c=d".into())]);
    assert_eq!(request.command, ["ls", "-u", "x=y"]);
    assert_eq!(parse("-- -u").unwrap().command, ["-u"]);
    assert!(["-u", "-e file", "--chroot=/ ls", "-é"].iter().all(|text| parse(text).is_err()));
}
