//! Reads files as people save them, up to a limit.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::model::text::line_at;

const PIPE_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for most files in one read. An empty buffer would grow from 32 bytes, with a read each time.
const USUAL_BYTES: usize = 1000;

/// Reads a file that a person may have saved with any editor. Refuses one over `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    decode(&read_bytes(path, limit)?)
}

/// A pipe works too, as in `--config <(...)`, if all its contents arrive in time.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Without this flag, opening a pipe that has no writer would hold the thread for ever.
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    let (deadline, mut bytes) = (Instant::now() + PIPE_TIMEOUT, Vec::with_capacity(USUAL_BYTES));
    loop {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        match poll(&mut [PollFd::new(&file, PollFlags::IN)], left.as_ref()) {
            Ok(0) => {
                return Err(io::Error::other(
                    "it is a pipe, and its writer did not finish within 5 s",
                ));
            }
            Ok(_) => {}
            Err(Errno::INTR) => continue,
            Err(error) => return Err(error.into()),
        }
        match (&file).take(limit + 1 - bytes.len() as u64).read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(_) if bytes.len() as u64 > limit => {
                return Err(io::Error::other(format!(
                    "it is over the limit of {} KiB",
                    limit >> 10
                )));
            }
            Ok(_) => return Ok(bytes),
        }
    }
}

/// Decodes UTF-8, or UTF-16 behind a byte order mark, and turns every line ending into `\n`.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
        let name = encoding.name();
        return Err(io::Error::other(format!("line {line} is not {name}; save the file as UTF-8")));
    }
    if text.contains('\0') {
        return Err(io::Error::other("it contains NUL bytes; save it as UTF-8 text"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_decode_alike_however_they_were_saved() {
        let saved: [&[u8]; 5] = [
            b"a\nb",
            b"\xEF\xBB\xBFa\r\nb",
            b"a\rb",
            b"\xFF\xFEa\0\r\0\n\0b\0",
            b"\xFE\xFF\0a\0\n\0b",
        ];
        for bytes in saved {
            assert_eq!(decode(bytes).unwrap(), "a\nb");
        }
        assert!(decode(b"a\n\xE9").unwrap_err().to_string().contains("line 2 is not UTF-8"));
        assert!(decode(b"\xFF\xFEa").unwrap_err().to_string().contains("line 1 is not UTF-16"));
        assert!(decode(b"a\0b\0").unwrap_err().to_string().contains("NUL"));
    }
}
