//! Files with holes, which must not grow to their nominal size when they are copied.

use std::{
    fs::File,
    io::{self, Read, Seek},
    ops::Range,
};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};

/// The parts of `file` that hold data. Moves its position.
pub fn extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut position) = (Vec::new(), 0);
    loop {
        let start = match seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => return Ok(extents),
            start => start?,
        };
        position = seek(file, SeekFrom::Hole(start))?;
        // gVisor finds data at a file's very end.
        if position <= start {
            return Ok(extents);
        }
        extents.push(start..position);
    }
}

/// `to` must be empty.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    for extent in extents(from)? {
        from.seek(io::SeekFrom::Start(extent.start))?;
        to.seek(io::SeekFrom::Start(extent.start))?;
        io::copy(&mut from.take(extent.end - extent.start), &mut to)?;
    }
    to.set_len(from.metadata()?.len())
}
