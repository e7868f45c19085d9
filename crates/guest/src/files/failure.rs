//! Why a file call failed, and how that is answered.

use std::{fmt::Display, io, path::Path};

use belljar_protocol::{
    Code, Error, Reply,
    file::{FileError, FileErrorType, Outcome},
};
use rustix::io::Errno;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// Answered with status 200 and `success: false`.
    File { kind: FileErrorType, cause: String, errno: Option<Errno>, path: Option<String> },
    /// Answered with the error's own status.
    Call(Error),
}

impl Failure {
    pub fn new(kind: FileErrorType, cause: impl Display) -> Self {
        Self::File { kind, cause: cause.to_string(), errno: None, path: None }
    }

    /// An error of the system, in better words than its own.
    pub fn explained(errno: Errno, cause: impl Display) -> Self {
        let kind = describe(errno).map_or(FileErrorType::IoError, |(kind, ..)| kind);
        Self::File { kind, cause: cause.to_string(), errno: Some(errno), path: None }
    }

    /// Blames another path than the call's own, unless one is blamed already.
    pub fn at(mut self, culprit: &Path) -> Self {
        if let Self::File { path, .. } = &mut self {
            path.get_or_insert_with(|| culprit.display().to_string());
        }
        self
    }

    pub fn is(&self, wanted: Errno) -> bool {
        matches!(self, Self::File { errno, .. } if *errno == Some(wanted))
    }

    /// For an operation whose answer has no envelope.
    pub fn into_error(self, path: &str) -> Error {
        match self {
            Self::Call(error) => error,
            Self::File { kind, cause, .. } => {
                let code = match kind {
                    FileErrorType::NotFound => Code::NotFound,
                    FileErrorType::PermissionDenied => Code::Forbidden,
                    _ => Code::Refused,
                };
                Error::new(code, format_args!("{path}: {cause}"))
            }
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::LOOP => Self::explained(
                errno,
                "The path has a loop of symbolic links, or leads through a process's link in /proc",
            ),
            _ => Self::explained(errno, errno),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(errno) => errno.into(),
            None if error.kind() == io::ErrorKind::PermissionDenied => {
                Self::new(FileErrorType::PermissionDenied, error)
            }
            None if error.kind() == io::ErrorKind::InvalidInput => {
                Self::new(FileErrorType::InvalidTarget, error)
            }
            None => Self::new(FileErrorType::IoError, error),
        }
    }
}

/// The error's type, its name, and the class that Python raises for it.
fn describe(errno: Errno) -> Option<(FileErrorType, &'static str, &'static str)> {
    use FileErrorType as Type;
    Some(match errno {
        Errno::NOENT => (Type::NotFound, "ENOENT", "FileNotFoundError"),
        Errno::ACCESS => (Type::PermissionDenied, "EACCES", "PermissionError"),
        Errno::PERM => (Type::PermissionDenied, "EPERM", "PermissionError"),
        Errno::ISDIR => (Type::InvalidTarget, "EISDIR", "IsADirectoryError"),
        Errno::NOTDIR => (Type::InvalidTarget, "ENOTDIR", "NotADirectoryError"),
        Errno::NOTEMPTY => (Type::InvalidTarget, "ENOTEMPTY", "OSError"),
        Errno::BUSY => (Type::InvalidTarget, "EBUSY", "OSError"),
        Errno::EXIST => (Type::AlreadyExists, "EEXIST", "FileExistsError"),
        Errno::INVAL => (Type::InvalidPath, "EINVAL", "OSError"),
        Errno::LOOP => (Type::InvalidPath, "ELOOP", "OSError"),
        Errno::NAMETOOLONG => (Type::InvalidPath, "ENAMETOOLONG", "OSError"),
        Errno::ROFS => (Type::ReadOnlyFilesystem, "EROFS", "OSError"),
        Errno::NOSPC => (Type::NoSpaceLeft, "ENOSPC", "OSError"),
        Errno::DQUOT => (Type::NoSpaceLeft, "EDQUOT", "OSError"),
        Errno::FBIG => (Type::IoError, "EFBIG", "OSError"),
        Errno::AGAIN => (Type::IoError, "EAGAIN", "BlockingIOError"),
        Errno::IO => (Type::IoError, "EIO", "OSError"),
        _ => return None,
    })
}

/// The answer to the operation `name` on `subject`.
pub fn reply<T>(
    name: &str,
    subject: &str,
    result: Result<Reply<T>>,
) -> belljar_protocol::Result<Reply<Outcome<T>>> {
    let (kind, cause, errno, path) = match result {
        Ok(Reply { success, message, data, hint }) => {
            return Ok(Reply { success, message, data: Outcome::Done(data), hint });
        }
        Err(Failure::Call(error)) => return Err(error),
        Err(Failure::File { kind, cause, errno, path }) => (kind, cause, errno, path),
    };
    let path = path.unwrap_or_else(|| subject.to_owned());
    let message = format!("{path}: {cause}");
    let described = errno.and_then(describe);
    let exception = match kind {
        FileErrorType::DecodeError => "UnicodeDecodeError",
        _ => described.map_or("OSError", |(.., class)| class),
    };
    let error = FileError {
        retryable: errno == Some(Errno::AGAIN),
        errno: errno.map(Errno::raw_os_error),
        errno_name: described.map(|(_, name, _)| name.to_owned()),
        exception_type: Some(exception.to_owned()),
        ..FileError::new(name, path, message, kind)
    };
    Ok(error.into_reply())
}
