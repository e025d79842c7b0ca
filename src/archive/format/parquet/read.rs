//! Reads `_bson` back. The library allocates whatever a file's headers claim, so it is given the schema and only finds
//! the pages. They are decompressed here, within a limit.

use std::{
    io::{self, BufRead, BufReader},
    sync::Arc,
};

use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding},
    column::page::Page,
    errors::{ParquetError, Result},
    file::{
        metadata::{ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader},
        serialized_reader::SerializedPageReader,
    },
    schema::types::SchemaDescriptor,
};

use super::schema::{schema, slots};
use crate::policy::Column;

const MAX_FOOTER_BYTES: usize = 1 << 20;
/// Parquet puts its length before each value, and BSON starts with its own.
const LENGTH_BYTES: usize = 4;

pub fn decode(columns: &[Column], file: &Bytes, raw_size: usize) -> Result<Vec<u8>> {
    let (mut raw, mut read_to) = (Vec::new(), 0);
    raw.try_reserve_exact(raw_size).map_err(io::Error::from)?;
    for group in footer(columns, file)?.row_groups() {
        let chunk = group.columns().last().ok_or_else(|| malformed("it has no columns"))?;
        let (start, size) = (chunk.data_page_offset(), chunk.compressed_size());
        // Row groups that all named the same pages would multiply the work.
        let is_inside = start >= read_to && size >= 0 && start.saturating_add(size) <= file.len() as i64;
        if !is_inside || chunk.dictionary_page_offset().is_some() {
            return Err(malformed("`_bson` is not where the footer says"));
        }
        read_to = start + size;
        let packed = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        for page in SerializedPageReader::new(Arc::new(file.clone()), &packed, 0, None)? {
            let Page::DataPage { buf, encoding: Encoding::PLAIN, .. } = page? else {
                return Err(malformed("`_bson` has a page of another kind"));
            };
            append_documents(BufReader::new(zstd::Decoder::with_buffer(&buf[..])?), &mut raw, raw_size)?;
        }
    }
    Ok(raw)
}

fn footer(columns: &[Column], file: &[u8]) -> Result<ParquetMetaData> {
    let bytes = || {
        let (rest, length) = file.strip_suffix(b"PAR1")?.split_last_chunk()?;
        let length = Some(u32::from_le_bytes(*length) as usize).filter(|length| *length <= MAX_FOOTER_BYTES)?;
        rest.get(rest.len().checked_sub(length)?..)
    };
    let options = ParquetMetaDataOptions::new().with_schema(Arc::new(SchemaDescriptor::new(schema(&slots(columns))?)));
    let bytes = bytes().ok_or_else(|| malformed("it has no footer"))?;
    ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options))
}

/// Fails unless each value is as long as its document says, and all fit in `raw_size`.
fn append_documents(mut values: impl BufRead, raw: &mut Vec<u8>, raw_size: usize) -> Result<()> {
    while !values.fill_buf()?.is_empty() {
        let mut prefix = [0; LENGTH_BYTES];
        values.read_exact(&mut prefix)?;
        let (start, length) = (raw.len(), u32::from_le_bytes(prefix) as usize);
        if length > raw_size - start {
            return Err(malformed("`_bson` holds more than its manifest says"));
        }
        raw.resize(start + length, 0);
        values.read_exact(&mut raw[start..])?;
        if !raw[start..].starts_with(&prefix) {
            return Err(malformed("`_bson` holds other values"));
        }
    }
    Ok(())
}

fn malformed(problem: &str) -> ParquetError {
    ParquetError::General(problem.to_owned())
}
