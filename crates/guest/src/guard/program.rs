//! Works out what a call of `execve` would run.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::Read,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd, RawFd},
        unix::ffi::OsStringExt,
    },
    path::{Path, PathBuf},
};

use belljar_linux::gate::Memory;
use belljar_protocol::{MAX_LINKS, guard::Process, places};
use rustix::{
    fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2, readlinkat, stat},
    io::Errno,
    process::Pid,
};

use crate::image;

/// The kernel's own limits.
const MAX_PATH: usize = 4095;
const MAX_ARGUMENTS: usize = 6 << 20;
const MAX_FIRST_LINE: u64 = 256;
const MAX_INTERPRETERS: usize = 5;

/// Names in these folders are the system's choice. Only in an image can the workload change them.
const SYSTEM: [&str; 5] = ["/usr", "/bin", "/sbin", "/lib", "/lib64"];
/// They act on `argv[0]`, whichever link led to them.
const MULTI_CALL: [&str; 3] = ["busybox", "toybox", "coreutils"];
/// As a script's interpreter these just run the script, which has been judged under its own name.
const LANGUAGES: [&str; 13] = [
    "env", "sh", "ash", "bash", "dash", "ksh", "zsh", "python", "pypy", "perl", "ruby", "node",
    "php",
];
/// Options of the dynamic loader that take a value, and those with which it runs nothing.
const LOADER_VALUES: [&str; 7] = [
    "--argv0",
    "--audit",
    "--glibc-hwcaps-mask",
    "--glibc-hwcaps-prepend",
    "--inhibit-rpath",
    "--library-path",
    "--preload",
];
const LOADER_QUERIES: [&str; 2] = ["--list", "--verify"];

/// What must be judged: the program, then any that it stands for. An error is the call's result.
pub fn read(thread: Pid, base: Option<RawFd>, path: u64, argv: u64) -> Result<Vec<Process>, Errno> {
    let mut memory = Memory::of(thread);
    let path = as_path(memory.string(path, MAX_PATH)?.ok_or(Errno::NAMETOOLONG)?);
    let view = View::of(thread)?;
    let mut program = view.find(base, &path)?;
    let mut argv = arguments(&mut memory, argv)?;
    let folder = text(&fs::read_link(view.own.join("cwd")).map_err(|_| Errno::PERM)?);

    let mut all = Vec::new();
    for _ in 0..=MAX_INTERPRETERS {
        let inner = program.stands_for(&argv);
        let (pid, folder) = (thread.as_raw_pid(), folder.clone());
        all.push(Process { pid, program: text(&program.name), argv, folder });
        let Some(inner) = inner else { break };
        let Ok(found) = view.find(None, inner[0].as_ref()) else { break };
        if program.first_line.is_some() && is_language(&found.name) {
            break;
        }
        (program, argv) = (found, inner);
    }
    Ok(all)
}

/// That of the regular file which a call's `path` names, if that is certain.
pub fn inode(thread: Pid, base: Option<RawFd>, path: u64) -> Option<u64> {
    let path = as_path(Memory::of(thread).string(path, MAX_PATH).ok()??);
    let found = fstat(View::of(thread).ok()?.open(base, &path).ok()?).ok()?;
    FileType::from_raw_mode(found.st_mode).is_file().then_some(found.st_ino)
}

/// What `chmod` acts on: where `path` leads, or without one `base` itself.
pub fn followed(thread: Pid, base: Option<RawFd>, path: Option<u64>) -> Result<OwnedFd, Errno> {
    let path = match path {
        Some(path) => Memory::of(thread).string(path, MAX_PATH)?.ok_or(Errno::NAMETOOLONG)?,
        None => Vec::new(),
    };
    View::of(thread)?.open_with(base, &as_path(path), OFlags::empty())
}

/// The folder of the sandbox's image that a call's `path` names.
pub fn image_folder(thread: Pid, base: Option<RawFd>, path: u64) -> Option<PathBuf> {
    name_of(&folder(thread, base, path).filter(image::holds)?)
}

fn folder(thread: Pid, base: Option<RawFd>, path: u64) -> Option<OwnedFd> {
    let path = as_path(Memory::of(thread).string(path, MAX_PATH).ok()??);
    let folder = View::of(thread).ok()?.open(base, &path).ok()?;
    FileType::from_raw_mode(fstat(&folder).ok()?.st_mode).is_dir().then_some(folder)
}

/// From the workspace's top, the folder in it that a call's `path` names.
pub fn workspace_folder(thread: Pid, base: Option<RawFd>, path: u64) -> Option<Vec<u8>> {
    let folder = folder(thread, base, path)?;
    // The workspace is mounted at two paths.
    let identity = |path: &Path| stat(path).ok().map(|found| (found.st_dev, found.st_ino));
    let (name, workspace) = (name_of(&folder)?, identity(places::workspace().as_ref())?);
    let top = name.ancestors().find(|above| identity(above) == Some(workspace))?;
    Some(name.strip_prefix(top).ok()?.as_os_str().as_encoded_bytes().into())
}

fn arguments(memory: &mut Memory, mut list: u64) -> Result<Vec<String>, Errno> {
    let (mut argv, mut room) = (Vec::new(), MAX_ARGUMENTS);
    while list != 0
        && let address @ 1.. = memory.word(list)?
    {
        let word = memory.string(address, room)?.ok_or(Errno::TOOBIG)?;
        room = room.checked_sub(word.len() + 1 + size_of_val(&address)).ok_or(Errno::TOOBIG)?;
        argv.push(String::from_utf8_lossy(&word).into());
        list += size_of_val(&address) as u64;
    }
    Ok(argv)
}

struct Program {
    name: PathBuf,
    /// What follows `#!`, in a script that is not the system's.
    first_line: Option<String>,
}

impl Program {
    /// The `argv` of what runs without another `execve`: a script's interpreter, or the program
    /// given to the dynamic loader.
    fn stands_for(&self, argv: &[String]) -> Option<Vec<String>> {
        let mut arguments = argv.get(1..).unwrap_or_default();
        if let Some(line) = &self.first_line {
            let words = line.trim().splitn(2, [' ', '\t']).map(|word| word.trim().to_owned());
            return Some(words.chain([text(&self.name)]).chain(arguments.to_vec()).collect());
        }
        let name = base_name(&self.name);
        if name != "ld.so" && !(name.starts_with("ld-") && name.contains(".so")) {
            return None;
        }
        loop {
            arguments = match arguments.first()?.as_str() {
                option if LOADER_QUERIES.contains(&option) => return None,
                option if LOADER_VALUES.contains(&option) => arguments.get(2..)?,
                option if option.starts_with("--") => &arguments[1..],
                _ => return Some(arguments.to_vec()),
            };
        }
    }
}

/// The files as one thread sees them, which may be in a mount namespace of its own.
struct View {
    /// Its folder in our `/proc`.
    own: PathBuf,
    root: OwnedFd,
}

impl View {
    fn of(thread: Pid) -> Result<Self, Errno> {
        let own = PathBuf::from(format!("/proc/{}", thread.as_raw_pid()));
        let root = handle(&own.join("root")).map_err(|_| Errno::PERM)?;
        Ok(Self { own, root })
    }

    /// Fails only if the kernel would not find `path` either, as in most steps of a `PATH` search.
    ///
    /// A link goes by the first name in a system folder that it leads to, and else by its own:
    /// `./ls` may be `/usr/bin/rm`, but `npm` is not `npm-cli.js`, nor `cargo` `rustup`.
    fn find(&self, base: Option<RawFd>, path: &Path) -> Result<Program, Errno> {
        let mut file = match self.open(base, path) {
            Ok(file) => file,
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) => return Err(error),
            Err(_) => return Ok(Program { name: path.into(), first_line: None }),
        };
        let mut names = Vec::new();
        while names.len() < MAX_LINKS {
            let name = name_of(&file).unwrap_or_else(|| path.into());
            let target = readlinkat(&file, "", Vec::new()).ok();
            let next = target.map(|target| name.with_file_name(as_path(target.into_bytes())));
            names.push(name);
            let Some(Ok(next)) = next.map(|next| self.open(None, &next)) else { break };
            file = next;
        }
        let real = names.last().expect("the loop ran");
        let name = match MULTI_CALL.contains(&base_name(real)) {
            true => real,
            false => names.iter().find(|name| is_system(name)).unwrap_or(&names[0]),
        };
        let first_line = if is_system(real) { None } else { first_line(&file) };
        Ok(Program { name: name.clone(), first_line })
    }

    /// A handle on `path` itself, also if that is a link. `ENOENT` and `ENOTDIR` are certain.
    fn open(&self, base: Option<RawFd>, path: &Path) -> Result<OwnedFd, Errno> {
        self.open_with(base, path, OFlags::NOFOLLOW)
    }

    fn open_with(&self, base: Option<RawFd>, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let uncertain = |_| Errno::INVAL;
        let beneath = |folder: &OwnedFd, path: &Path, resolve| {
            let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
            openat2(folder, path, flags, Mode::empty(), resolve | ResolveFlags::NO_MAGICLINKS)
        };
        if path.is_relative() {
            let start = self.own.join(base.map_or("cwd".into(), |base| format!("fd/{base}")));
            let start = handle(&start).map_err(uncertain)?;
            if path.as_os_str().is_empty() {
                return Ok(start);
            }
            return match beneath(&start, path, ResolveFlags::BENEATH) {
                Err(Errno::XDEV) => {
                    let path = name_of(&start).ok_or(Errno::INVAL)?.join(path);
                    beneath(&self.root, &path, ResolveFlags::IN_ROOT).map_err(uncertain)
                }
                found => found,
            };
        }
        // To us, "self" is the guest.
        for (prefix, entry) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
            if let Ok(rest) = path.strip_prefix(prefix) {
                return handle(&self.own.join(entry).join(rest)).map_err(uncertain);
            }
        }
        match beneath(&self.root, path, ResolveFlags::IN_ROOT) {
            Ok(_) if path.starts_with("/proc") => handle(&self.in_root(path)).map_err(uncertain),
            Err(error) if path.starts_with("/proc") => Err(uncertain(error)),
            found => found,
        }
    }

    fn in_root(&self, path: &Path) -> PathBuf {
        self.own.join("root").join(path.strip_prefix("/").unwrap_or(path))
    }
}

fn handle(path: &Path) -> Result<OwnedFd, Errno> {
    open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

pub fn link_to(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// With no link or `..` among its folders.
fn name_of(file: &OwnedFd) -> Option<PathBuf> {
    fs::read_link(link_to(file)).ok()
}

fn first_line(file: &OwnedFd) -> Option<String> {
    // Opening anything else can wait, or have an effect.
    fstat(file).ok().filter(|stat| FileType::from_raw_mode(stat.st_mode).is_file())?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(open(link_to(file), flags, Mode::empty()).ok()?);
    let mut start = Vec::with_capacity(512);
    file.take(MAX_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| matches!(byte, b'\n' | 0)).next()?;
    Some(String::from_utf8_lossy(line).into_owned()).filter(|line| !line.trim().is_empty())
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

fn is_language(path: &Path) -> bool {
    LANGUAGES.contains(&base_name(path).trim_end_matches(|c: char| c.is_numeric() || c == '.'))
}

fn base_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn as_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
