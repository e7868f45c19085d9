//! The scripts that coding agents put around each command. Without them, the policy and a step's
//! title speak of the command itself. A script that is not recognised is taken whole.

#[derive(Debug, PartialEq)]
pub enum Wrapper {
    /// Its shell runs this command.
    Runs(String),
    /// It goes on to start a shell for this command, which passes the gate in turn.
    Starts(String),
    /// It saves the shell's settings for the agent.
    Housekeeping,
}

impl Wrapper {
    pub fn of(argv: &[String]) -> Option<Self> {
        let [_, first, .., script] = argv else { return None };
        match first.as_str() {
            "--codex-run-as-process-setup" => {
                let takes_script = ["-c", "-lc"].contains(&argv[argv.len() - 2].as_str());
                takes_script.then(|| Self::Starts(codex(script).unwrap_or_else(|| script.clone())))
            }
            "-c" if script.starts_with("SNAPSHOT_FILE=") && script.contains("# Snapshot file") => {
                Some(Self::Housekeeping)
            }
            "-c" => (codex(script).map(Self::Starts))
                .or_else(|| gemini(script).or_else(|| claude(script)).map(Self::Runs)),
            _ => None,
        }
    }

    pub fn command(self) -> Option<String> {
        match self {
            Self::Runs(command) | Self::Starts(command) => Some(command),
            Self::Housekeeping => None,
        }
    }
}

fn claude(script: &str) -> Option<String> {
    let (start, file) = script.rsplit_once(" && pwd -P >| ")?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
    if !file.ends_with("-cwd") || !file.chars().all(is_plain) {
        return None;
    }
    let (_, quoted) = start.split_once(" && eval ")?;
    Some(shlex::split(quoted.strip_suffix(" < /dev/null").unwrap_or(quoted))?.join(" "))
}

fn codex(script: &str) -> Option<String> {
    let (_, quoted) = script.strip_prefix("__CODEX_SNAPSHOT_")?.split_once("\nexec ")?;
    shlex::split(quoted)?.pop()
}

fn gemini(script: &str) -> Option<String> {
    let start = script
        .strip_prefix("shopt -u promptvars ")?
        .strip_suffix("\n)\n__code=$?\nexit $__code")?;
    Some(start.split_once("trap 'jobs -p > \"$_bgpids_file\"' EXIT\n")?.1.into())
}

#[test]
fn the_command_is_found_whole() {
    let of = |script: &str| Wrapper::of(&["bash", "-c", script].map(String::from));
    let command = "a && eval 'b' && pwd -P >| c-cwd\nexec d\n)";
    let quoted = shlex::try_quote(command).unwrap();
    for script in [
        format!("source s || true && eval {quoted} < /dev/null && pwd -P >| /tmp/claude-1-cwd"),
        format!("__CODEX_SNAPSHOT_X=1\nexec '/bin/bash' -c {quoted}"),
        format!(
            "shopt -u promptvars a; f=1\n(\n trap 'jobs -p > \"$_bgpids_file\"' EXIT\n{command}\n)\n__code=$?\nexit $__code"
        ),
    ] {
        assert_eq!(of(&script).and_then(Wrapper::command).as_deref(), Some(command));
    }
    assert_eq!(of("x && eval y && pwd -P >| a; rm b-cwd"), None);
}
