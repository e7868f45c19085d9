//! The mounts that this process sees.

use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt, path::PathBuf};

use crate::{Result, Step};

#[derive(Debug, PartialEq)]
pub struct Mounted {
    /// The folder of the filesystem that appears at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub filesystem: String,
    pub options: String,
}

pub fn read() -> Result<Vec<Mounted>> {
    let table = fs::read("/proc/self/mountinfo").step(|| "read the mount table")?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mounted> {
    let mut fields = line.split(|&byte| byte == b' ');
    let root = unescape(fields.nth(3)?);
    let point = unescape(fields.next()?);
    let mut rest = fields.skip_while(|field| *field != b"-").map(String::from_utf8_lossy);
    Some(Mounted { root, point, filesystem: rest.nth(1)?.into(), options: rest.nth(1)?.into() })
}

/// The kernel writes space, tab, newline and backslash as three octal digits after a backslash.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[test]
fn reads_escaped_paths_and_optional_fields() {
    let line = br"40 36 0:36 /a /mnt/my\040disk\134x rw shared:1 master:2 - cgroup none rw,memory";
    let expected = Mounted {
        root: "/a".into(),
        point: r"/mnt/my disk\x".into(),
        filesystem: "cgroup".into(),
        options: "rw,memory".into(),
    };
    assert_eq!(parse(line), Some(expected));
}
