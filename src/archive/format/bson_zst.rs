//! Data files of concatenated BSON in one zstd frame, which `zstd -dc | bsondump` reads.

use std::io;

use bson::RawDocument;
use zstd::zstd_safe::CParameter;

/// Level 1 with twice its hash table is nearly as fast, and its files are 3% smaller.
const LEVEL: i32 = 1;
const HASH_LOG: u32 = 15;

/// In one piece, which zstd compresses faster than a stream.
pub fn encode(raw: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
    compressor.set_parameter(CParameter::HashLog(HASH_LOG))?;
    compressor.include_checksum(true)?;
    let mut file = compressor.compress(raw)?;
    file.shrink_to_fit();
    Ok(file)
}

/// Fails rather than produce more than `raw_size` bytes.
pub fn decode(file: &[u8], raw_size: usize) -> io::Result<Vec<u8>> {
    zstd::bulk::decompress(file, raw_size)
}

/// Splits concatenated BSON. It ends early at anything that is not a whole document.
pub fn documents(mut bytes: &[u8]) -> impl Iterator<Item = &RawDocument> {
    std::iter::from_fn(move || {
        let length = usize::try_from(i32::from_le_bytes(*bytes.first_chunk()?)).ok()?;
        let (document, rest) = bytes.split_at_checked(length)?;
        bytes = rest;
        RawDocument::from_bytes(document).ok()
    })
}
