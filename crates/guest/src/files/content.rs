//! Reading and writing a file's content within one JSON call.

use std::io::{BufRead, BufReader, Read, Write};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use belljar_protocol::{
    ByteSize, Error, Reply,
    file::{ContentEncoding, FileErrorType, FileRead, FileText, FileWrite, FileWritten},
};
use rustix::{fs::OFlags, io::Errno};

use super::{
    draft::{Draft, Turn},
    failure::{Failure, Result},
    place::{self, Parents, Place, existing},
    text,
};

/// The most that is read or edited in one call.
pub const MAX_TEXT: usize = 16 << 20;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn too_large() -> Failure {
    let limit = ByteSize(MAX_TEXT as u64).rounded();
    Failure::explained(
        Errno::FBIG,
        format_args!("The text is over {limit}. Read a range of lines, or download the file"),
    )
}

pub fn read(call: FileRead) -> Result<Reply<FileText>> {
    let start = call.start_line.unwrap_or(0);
    let end = call.end_line.filter(|end| *end != -1).map(|end| {
        let count = usize::try_from(end).ok().and_then(|end| end.checked_sub(start));
        count.ok_or_else(|| {
            Error::invalid("end_line", format_args!("expected -1 or at least {start}, got {end}"))
        })
    });
    let count = end.transpose()?;

    let (file, metadata) = place::open_file(&call.file)?;
    if start == 0 && count.is_none() && metadata.len() > MAX_TEXT as u64 {
        return Err(too_large());
    }
    let mut reader = BufReader::new(file);
    let mut skipped = 0;
    while skipped < start && reader.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    let mut reader = reader.take(MAX_TEXT as u64 + 1);
    let mut bytes = Vec::new();
    let mut line_count = 0;
    while Some(line_count) != count && reader.read_until(b'\n', &mut bytes)? > 0 {
        line_count += 1;
    }
    if bytes.len() > MAX_TEXT {
        return Err(too_large());
    }
    let content = String::from_utf8(bytes).map_err(|error| {
        let line = start + text::breaks(&error.as_bytes()[..error.utf8_error().valid_up_to()]) + 1;
        let cause = format!("Line {line} is not UTF-8 text. Download the file to get its bytes");
        Failure::new(FileErrorType::DecodeError, cause)
    })?;
    Ok(Reply::ok(FileText { file: call.file, content, line_count }))
}

pub fn write(call: FileWrite) -> Result<Reply<FileWritten>> {
    let mut content = call.content;
    let bytes = match call.encoding {
        ContentEncoding::Utf8 => {
            if call.leading_newline {
                content.insert(0, '\n');
            }
            if call.trailing_newline {
                content.push('\n');
            }
            content.into_bytes()
        }
        ContentEncoding::Base64 => {
            content.retain(|character| !character.is_ascii_whitespace());
            BASE64.decode(content).map_err(|error| undecodable("base64", error))?
        }
        ContentEncoding::Raw => content
            .chars()
            .map(|wide| u8::try_from(wide).map_err(|_| undecodable("Latin-1", wide)))
            .collect::<Result<_>>()?,
    };

    let place = Place::behind(&call.file, Parents::Make)?;
    if call.append {
        append(place, &bytes)?;
    } else {
        Draft::holding(place, &bytes)?.publish(&Turn::take())?;
    }
    Ok(Reply::ok(FileWritten { file: call.file, bytes_written: bytes.len() }))
}

fn undecodable(encoding: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::new(FileErrorType::DecodeError, format_args!("`content` is not {encoding}: {cause}"))
}

/// In place, since other processes may be adding to the same file.
fn append(place: Place, bytes: &[u8]) -> Result<()> {
    let turn = Turn::take();
    let Some(located) = existing(place.locate())? else {
        return Ok(Draft::holding(place, bytes)?.publish(&turn)?);
    };
    let (mut file, before) = place::reopen(&located, OFlags::WRONLY | OFlags::APPEND)?;
    file.write_all(bytes).or_else(|error| {
        file.set_len(before.len())?;
        Err(error.into())
    })
}
