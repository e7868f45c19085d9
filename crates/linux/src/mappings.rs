//! The files that a process can write through its memory.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsRawFd,
};

use crate::sys::checked;

const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
/// Writable, shared, this or the next, and backed by a file.
const WANTED: u64 = 0x02 | 0x08 | 0x10 | 0x20;

/// The kernel's `procmap_query`.
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    access: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    device: [u32; 2],
    name_size: u32,
    build_id_size: u32,
    name: u64,
    build_id: u64,
}

/// Gives `found` the inode and path of each shared, writable mapping in a process's open `maps`.
///
/// A browser has thousands of other mappings, which the kernel skips since Linux 6.11. Printing
/// them takes five times as long.
pub fn shared_writable(mut maps: File, mut found: impl FnMut(u64, &[u8])) -> io::Result<()> {
    if query(&maps, &mut found).is_ok() {
        return Ok(());
    }
    let mut text = Vec::new();
    maps.read_to_end(&mut text)?;
    parse(&text, &mut found);
    Ok(())
}

fn query(maps: &File, found: &mut impl FnMut(u64, &[u8])) -> io::Result<()> {
    const ROOM: u32 = 4096;
    let (mut name, mut address) = ([0_u8; ROOM as usize], 0);
    loop {
        let mut query = Query {
            size: size_of::<Query>() as u64,
            flags: WANTED,
            address,
            name_size: ROOM,
            name: name.as_mut_ptr() as u64,
            ..Query::default()
        };
        // SAFETY: the call writes only `query`, and at most `ROOM` bytes of `name`.
        match checked(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) }) {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(()),
            outcome => outcome?,
        };
        // The size counts a final NUL.
        found(query.inode, &name[..query.name_size.saturating_sub(1) as usize]);
        address = query.end;
    }
}

fn parse(text: &[u8], found: &mut impl FnMut(u64, &[u8])) {
    for line in text.split(|byte| *byte == b'\n') {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        if let Some([_, b'w', _, b's']) = fields.nth(1)
            && let Some(Ok(inode)) = fields.nth(2).map(|it| String::from_utf8_lossy(it).parse())
        {
            found(inode, fields.next().unwrap_or_default().trim_ascii_start());
        }
    }
}

#[test]
fn the_text_gives_only_shared_writable_mappings() {
    let text = b"1-2 rw-p 0 08:01 7   /private\n2-3 rw-s 0 08:01 8   /a b (deleted)\n3-4 r--s 0 0:0 9 /c\n";
    let mut all = Vec::new();
    parse(text, &mut |inode, path| all.push((inode, path.to_vec())));
    assert_eq!(all, [(8, b"/a b (deleted)".to_vec())]);
}
