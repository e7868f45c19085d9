//! The text that the guest sends to each kind of shell, and the reports that come back.
//!
//! An interactive shell has the PTY as its controlling terminal, but reads fixed lines from a
//! private pipe. Anything of variable length waits in a memory file that such a line sources, and
//! the shell answers on a second pipe. None of these is open in the programs that a command starts.
//! The shell's side is in `setup/`.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::Path,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Bash,
    Zsh,
    Dash,
    Ash,
}

/// The shell's own descriptors, numbered in this order. The last three hold a command's streams.
const DESCRIPTORS: [&str; 6] =
    ["@CONTROL@", "@REPORTS@", "@FILE@", "@STDIN@", "@STDOUT@", "@STDERR@"];

/// Asks bash for what [`leaves_no_trace`] needs.
pub const WORDS_LINE: &str = "__belljar_inner_words\n";
pub const GIVE_LINE: &str = "__belljar_give\n";
/// Typed at a person's prompt. It first cuts what they had typed, with a space so that there
/// always is something to cut.
pub const TAKE_KEYS: &[u8] = b"\x05 \x15 __belljar_take\r";
/// Pastes that back, less the space.
pub const RESTORE_KEYS: &[u8] = b"\x19\x7f";

/// What the previous command left for the next, and is off between the two.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Carried {
    pub status: i32,
    allexport: bool,
    errexit: bool,
    xtrace: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    /// The shell reads lines from the guest.
    Taken,
    Started,
    /// The exchange file holds the answer to [`WORDS_LINE`].
    Words,
    /// With `redirected`, output goes elsewhere than straight to the terminal.
    Ended {
        number: u64,
        carried: Carried,
        redirected: bool,
    },
    /// The shell is about to prompt a person.
    Prompt {
        status: i32,
    },
}

impl Report {
    pub fn parse(line: &str) -> Option<Self> {
        Some(match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["taken"] => Self::Taken,
            ["words"] => Self::Words,
            ["started"] => Self::Started,
            ["prompt", status] => Self::Prompt { status: status.parse().ok()? },
            ["ended", number, status, flags, ref rest @ ..] => Self::Ended {
                number: number.parse().ok()?,
                carried: Carried {
                    status: status.parse().ok()?,
                    allexport: flags.contains('a'),
                    errexit: flags.contains('e'),
                    xtrace: flags.contains('x'),
                },
                redirected: !rest.is_empty(),
            },
            _ => return None,
        })
    }
}

impl Dialect {
    pub fn of(program: &Path) -> Option<Self> {
        let name = program.file_name()?.to_string_lossy();
        match name.split(['-', '.']).next().unwrap_or_default().trim_end_matches(char::is_numeric) {
            "bash" => Some(Self::Bash),
            "zsh" => Some(Self::Zsh),
            "dash" | "sh" => Some(Self::Dash),
            "busybox" | "ash" => Some(Self::Ash),
            _ => None,
        }
    }

    pub fn argv(self, program: &str) -> Vec<&OsStr> {
        let options: &[&str] = match self {
            Self::Bash => &["--norc", "--noediting", "+o", "history", "-i"],
            Self::Zsh => &["-f", "+Z", "-i"],
            Self::Ash if program.ends_with("busybox") => &["ash", "-i"],
            Self::Dash | Self::Ash => &["-i"],
        };
        [program].into_iter().chain(options.iter().copied()).map(OsStr::new).collect()
    }

    /// Only bash can name a descriptor above 9, out of the way of those that scripts use.
    pub fn first_descriptor(self) -> RawFd {
        if self == Self::Bash { 41 } else { 4 }
    }

    /// The user's start-up file, in the home folder. The other dialects read `$ENV` themselves.
    pub fn startup_file(self) -> Option<&'static str> {
        match self {
            Self::Bash => Some(".bashrc"),
            Self::Zsh => Some(".zshrc"),
            Self::Dash | Self::Ash => None,
        }
    }

    pub fn edits_lines(self) -> bool {
        self != Self::Dash
    }

    pub fn can_paste(self) -> bool {
        matches!(self, Self::Bash | Self::Zsh)
    }

    fn fill(self, template: &str) -> String {
        let builtin = if matches!(self, Self::Bash | Self::Zsh) { "builtin" } else { "command" };
        let numbered = DESCRIPTORS.iter().zip(self.first_descriptor()..);
        numbered.fold(template.replace("@BUILTIN@", builtin), |text, (name, number)| {
            text.replace(name, &number.to_string())
        })
    }

    /// Runs the script in the exchange file.
    pub fn source_line(self) -> String {
        format!("\\. /proc/self/fd/{}\n", self.first_descriptor() + 2)
    }

    /// The shell's first line, which runs the [`setup`](Self::setup) script.
    pub fn first_line(self) -> String {
        self.fill("\\. /proc/self/fd/@FILE@; \\exec <&@STDIN@; __belljar_take\n")
    }

    /// With `restore`, its variables take the place of the `inherited` ones.
    pub fn setup(
        self,
        inherited: &BTreeMap<String, String>,
        restore: Option<(&Path, &[u8])>,
    ) -> Vec<u8> {
        let own = match self {
            Self::Bash => include_str!("setup/bash.sh"),
            Self::Zsh => include_str!("setup/zsh.sh"),
            Self::Dash | Self::Ash => include_str!("setup/posix.sh"),
        };
        let mut script = self.fill(&[include_str!("setup/common.sh"), own].concat());
        if let Some(file) = self.startup_file() {
            let private = self.fill(CLOSE_PRIVATE);
            script += &format!("[ ! -r ~/{file} ] || . ~/{file} </dev/null {private}\n");
        }
        script += "\\set +aexv\n";
        let mut script = script.into_bytes();
        if let Some((folder, definitions)) = restore {
            let is_name = |name: &&String| {
                !name.starts_with(|c: char| c.is_ascii_digit())
                    && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            };
            script.extend(change_folder(folder));
            for name in inherited.keys().filter(is_name).filter(|name| *name != "PWD") {
                script.extend(format!("\\unset {name}; ").bytes());
            }
            script.extend([b"\\eval ", &quoted(definitions)[..], b"\n"].concat());
        }
        script
    }

    /// The script that runs `command` at the shell's top level. It is one line, so that the shell's
    /// messages count the command's own lines.
    pub fn command(self, command: &str, folder: Option<&Path>, carried: Carried) -> Vec<u8> {
        let first = self.first_descriptor();
        let (stdin, stdout, stderr) = (first + 3, first + 4, first + 5);
        let mut script = b"__belljar_running=1; { __belljar_report started; ".to_vec();
        // Keeps notices of jobs that ended earlier out of the output, unless it may ask about them.
        if !["jobs", "wait"].iter().any(|word| command.contains(word)) {
            script.extend(b"\\jobs >/dev/null; ");
        }
        script.extend(folder.map(change_folder).unwrap_or_default());
        if carried.allexport {
            script.extend(b"\\set -a; ");
        }
        if carried.errexit {
            script.extend(b"\\set -e; ");
        }
        if carried.status != 0 {
            script.extend(format!("__belljar_return {} && \\:; ", carried.status).bytes());
        }
        script.extend(b"\\eval ");
        if carried.xtrace {
            script.extend(quoted(b"\\set -x\n"));
        }
        script.extend(quoted(command.as_bytes()));
        (first..=stderr).for_each(|number| script.extend(format!(" {number}>&-").bytes()));
        // The streams are put away again afterwards, so that `exec >log` lasts.
        let rest = format!(
            "; {{ __belljar_status=$? __belljar_flags=$-; \\set +aexv; __belljar_tidy; }} \
             2>/dev/null; \
             \\exec {stdin}<&0 {stdout}>&1 {stderr}>&2; }} <&{stdin} >&{stdout} 2>&{stderr}\n"
        );
        script.extend(rest.bytes());
        script
    }
}

const CLOSE_PRIVATE: &str = "@CONTROL@>&- @REPORTS@>&- @FILE@>&- @STDIN@>&-";

/// Asks for the report that ends command `number`. It can be repeated.
pub fn end_line(number: u64) -> String {
    format!("__belljar_end {number}\n")
}

fn change_folder(folder: &Path) -> Vec<u8> {
    [b"\\cd ", &quoted(folder.as_os_str().as_bytes())[..], b"; "].concat()
}

fn quoted(text: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = text.split(|byte| *byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

/// Whether `command` surely leaves the shell that runs it as it was: it has no syntax beyond lists,
/// pipes, quotes and output redirection, and runs only programs and builtins that just print.
/// `inner_words` names every builtin, keyword, function and alias, one on each line.
pub fn leaves_no_trace(command: &str, inner_words: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || " _./-:,@%+=*?~'\";|>".contains(c);
    let is_program = |word: &str| {
        word.chars().all(|c| c.is_alphanumeric() || "_./-".contains(c))
            && !inner_words.lines().any(|inner| inner == word)
    };
    // Splitting inside quotes too only adds words to check.
    let command = command.trim().replace("2>&1", "2>1").replace("&&", ";");
    command.chars().all(is_plain)
        && command.split([';', '|']).filter_map(|part| part.split_whitespace().next()).all(|word| {
            let prints = ["echo", "true", "false", "pwd"].contains(&word);
            // A word that is listed twice is also a function or an alias.
            is_program(word) || prints && inner_words.lines().filter(|w| *w == word).count() == 1
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_without_effect_on_the_shell_leave_no_trace() {
        let words = "cd\nexport\necho\npwd\npwd\nif\n.\nnvm\n";
        for command in ["echo hi", "ls -l | wc -l", "make && ./run 'a b' >log 2>&1\n"] {
            assert!(leaves_no_trace(command, words), "{command}");
        }
        let traces = [
            "cd /",
            "ls; cd /",
            "ls && export A",
            "A=1",
            "'cd' /",
            "c? /",
            ">f cd /",
            "2>&1 cd /",
            "echo ${A:=1}",
            "sleep 1 &",
            "f() { :; }",
            "ls\ncd /",
            "nvm use",
            ". ./env",
            "pwd",
        ];
        for command in traces {
            assert!(!leaves_no_trace(command, words), "{command}");
        }
    }
}
