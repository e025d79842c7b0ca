//! Data files of concatenated BSON in one zstd frame, which `zstd -dc | bsondump` reads.

use std::io::{self, BufReader, Read, Write};

use bson::RawDocument;
use bytes::Bytes;

const LEVEL: i32 = 1;

pub fn encode(parts: &[Bytes]) -> io::Result<Vec<u8>> {
    let size: usize = parts.iter().map(Bytes::len).sum();
    let mut encoder = zstd::Encoder::new(Vec::with_capacity(size / 2), LEVEL)?;
    encoder.set_pledged_src_size(Some(size as u64))?;
    encoder.include_checksum(true)?;
    parts.iter().try_for_each(|part| encoder.write_all(part))?;
    encoder.finish()
}

/// Fails rather than produce more than `raw_size` bytes.
pub fn decode(file: &[u8], raw_size: usize) -> io::Result<Vec<u8>> {
    zstd::bulk::decompress(file, raw_size)
}

/// Whether `file` decodes to exactly `parts`. It streams, so that a batch is not in memory twice.
pub fn decodes_to(file: &[u8], parts: &[Bytes]) -> io::Result<bool> {
    let mut decoded = BufReader::with_capacity(1 << 17, zstd::Decoder::with_buffer(file)?);
    let mut window = [0; 1 << 14];
    for piece in parts.iter().flat_map(|part| part.chunks(1 << 14)) {
        decoded.read_exact(&mut window[..piece.len()])?;
        if window[..piece.len()] != *piece {
            return Ok(false);
        }
    }
    Ok(decoded.read(&mut window)? == 0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_bytes_pass_the_read_back() {
        let parts = [Bytes::from(vec![1; 40_000]), Bytes::from_static(b"tail")];
        let file = encode(&parts).unwrap();
        assert!(decodes_to(&file, &parts).unwrap());
        assert!(!decodes_to(&file, &parts[..1]).unwrap());
        assert!(!decodes_to(&file, &[parts[0].clone(), Bytes::from_static(b"tall")]).unwrap());
        assert!(decode(&file, 40_003).is_err());
    }
}
