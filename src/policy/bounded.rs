//! Reads a file that a person named, but never more than a limit.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// `None` if the file is longer than `most_bytes`.
pub fn read_bytes(path: &Path, most_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= most_bytes).then_some(bytes))
}

/// The same, for a file that must be UTF-8.
pub fn read_text(path: &Path, most_bytes: usize) -> io::Result<Option<String>> {
    read_bytes(path, most_bytes)?.map(|bytes| String::from_utf8(bytes).map_err(io::Error::other)).transpose()
}
