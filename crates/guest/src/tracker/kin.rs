//! Tells the commands that an agent starts, which are steps, from the processes that those start.

use std::collections::HashMap;

use rustix::process::Pid;

const SHELLS: &[&str] = &["ash", "bash", "dash", "fish", "ksh", "sh", "zsh"];
/// They start a program by `sh -c`, and that may be an agent.
const LAUNCHERS: &[&str] = &["bunx", "npm", "npx", "pnpm", "pnpx", "yarn"];
const BUILD_TOOLS: &[&str] = &[
    "bazel",
    "c++",
    "cargo",
    "cc",
    "clang",
    "clang++",
    "cmake",
    "configure",
    "dotnet",
    "g++",
    "gcc",
    "git",
    "gmake",
    "go",
    "gradle",
    "gradlew",
    "make",
    "meson",
    "mvn",
    "ninja",
    "pip",
    "pip3",
    "rustc",
    "scons",
];

/// Which of a process's children are steps.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum Starts {
    #[default]
    Nothing,
    /// None, but those of the interactive shells below it are.
    Terminals,
    Shells,
    Everything,
}

#[derive(Clone, Copy, Default)]
pub struct Member {
    /// The guest started it.
    pub root: bool,
    /// For a caller, who relays its streams.
    pub program: bool,
    /// It maps no file for writing, and does nothing between commands.
    pub shell: bool,
    pub companion: bool,
    /// Of all that the companion starts, only this writes to the workspace as it pleases.
    pub recorder: bool,
    launcher: bool,
    pub starts: Starts,
}

#[derive(Default)]
pub struct Kin(HashMap<Pid, Member>);

impl Kin {
    pub fn get(&self, pid: Pid) -> Member {
        self.0.get(&pid).copied().unwrap_or_default()
    }

    pub fn retain(&mut self, is_alive: impl Fn(&Pid) -> bool) {
        self.0.retain(|pid, _| is_alive(pid));
    }

    pub fn spawned(&mut self, pid: Pid, program: &str, relayed: bool) {
        self.0.insert(
            pid,
            Member {
                root: true,
                program: relayed,
                starts: Starts::Everything,
                ..Member::default()
            }
            .running(program),
        );
    }

    pub fn note_editor(&mut self, pid: Pid) {
        self.0.entry(pid).and_modify(|member| member.starts = Starts::Terminals);
    }

    pub fn note_companion(&mut self, pid: Pid) {
        self.0.insert(pid, Member { root: true, companion: true, ..Member::default() });
    }

    pub fn note_recorder(&mut self, pid: Pid) {
        self.0.entry(pid).or_default().recorder = true;
    }

    /// Returns whether this begins a command. `parent` gives `None` where none can.
    pub fn executes(
        &mut self,
        pid: Pid,
        program: &str,
        argv: &[String],
        parent: impl FnOnce() -> Option<Pid>,
    ) -> bool {
        let has_script =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        if let Some(member) = self.0.get_mut(&pid) {
            *member = member.running(program);
            // A terminal's shell can take the place of a helper that set the terminal up.
            if member.shell && member.starts == Starts::Terminals {
                let is_interactive = !argv.iter().any(has_script);
                member.starts = if is_interactive { Starts::Everything } else { Starts::Nothing };
            }
            return false;
        }
        let any_starts = self.0.values().any(|member| member.starts != Starts::Nothing);
        let parent = any_starts.then(parent).flatten().map(|pid| self.get(pid)).unwrap_or_default();
        let member = Member::default().running(program);
        let starts = match parent.starts {
            Starts::Nothing => Starts::Nothing,
            Starts::Terminals if !member.shell => Starts::Terminals,
            _ if !member.shell => Starts::Shells,
            _ if !argv.iter().any(has_script) => Starts::Everything,
            _ if parent.launcher => Starts::Shells,
            _ => Starts::Nothing,
        };
        if parent.starts != Starts::Nothing {
            self.0.insert(pid, Member { starts, ..member }.running(program));
        }
        parent.starts == Starts::Everything || parent.starts == Starts::Shells && member.shell
    }
}

impl Member {
    fn running(self, program: &str) -> Self {
        let name = program.rsplit('/').next().unwrap_or_default();
        let shell = SHELLS.contains(&name);
        let starts = match self.starts {
            _ if BUILD_TOOLS.contains(&name) => Starts::Nothing,
            Starts::Everything if !shell && !self.root => Starts::Shells,
            starts => starts,
        };
        Self { shell, launcher: self.launcher || LAUNCHERS.contains(&name), starts, ..self }
    }
}

#[test]
fn an_agents_commands_are_steps_and_a_builds_are_not() {
    // Each process is the child of the one before. A star marks the steps.
    for chain in [
        "claude > *bash -c > make > sh -c > gcc",
        "claude > *bash -lc > python > sh -c",
        "claude > *bash -l > *rm",
        "node > *codex > *bash -lc > rm",
        "node > *codex > rg",
        "npx > *sh -c > claude > *bash -c > rm",
        "bash > *cargo > rustc > cc",
        "bash > *make > sh -c",
        "make > sh -c > gcc",
        "editor > node > bash > *rm",
        "editor > node > sh -c > bash > sleep",
    ] {
        let mut kin = Kin::default();
        let pid = |number| Pid::from_raw(number + 10).unwrap();
        let mut processes = (0..).zip(chain.split(" > "));
        kin.spawned(pid(0), processes.next().unwrap().1, true);
        if chain.starts_with("editor") {
            kin.note_editor(pid(0));
        }
        for (number, text) in processes {
            let argv: Vec<_> = text.trim_start_matches('*').split(' ').map(String::from).collect();
            let is_step = kin.executes(pid(number), &argv[0], &argv, || Some(pid(number - 1)));
            assert_eq!(is_step, text.starts_with('*'), "{text} in {chain}");
        }
    }
}
