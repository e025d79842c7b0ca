//! Reads `_bson` back. The library allocates whatever a file's headers claim, so it is given the schema and only finds
//! the pages. They are decompressed here, within a limit.

use std::{io::Read, sync::Arc};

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
    let (mut raw, mut values) = (Vec::with_capacity(raw_size), Vec::new());
    for group in footer(columns, file)?.row_groups() {
        let chunk = group.columns().last().ok_or_else(|| malformed("it has no columns"))?;
        let (start, size) = (chunk.data_page_offset(), chunk.compressed_size());
        let is_inside = start >= 0 && size >= 0 && start.saturating_add(size) <= file.len() as i64;
        if !is_inside || chunk.dictionary_page_offset().is_some() {
            return Err(malformed("`_bson` is not where the footer says"));
        }
        let packed = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        for page in SerializedPageReader::new(Arc::new(file.clone()), &packed, 0, None)? {
            let Page::DataPage { buf, encoding: Encoding::PLAIN, .. } = page? else {
                return Err(malformed("`_bson` has a page of another kind"));
            };
            // No document is shorter than the length before it, so a sound page stays below this.
            let limit = 2 * (raw_size - raw.len()) as u64 + 1;
            values.clear();
            zstd::Decoder::with_buffer(&buf[..])?.take(limit).read_to_end(&mut values)?;
            append_documents(&values, &mut raw, raw_size).ok_or_else(|| malformed("`_bson` holds other values"))?;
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
    ParquetMetaDataReader::decode_metadata_with_options(
        bytes().ok_or_else(|| malformed("it has no footer"))?,
        Some(&options),
    )
}

/// `None` unless each value is as long as its document says, and all fit in `raw_size`.
fn append_documents(mut values: &[u8], raw: &mut Vec<u8>, raw_size: usize) -> Option<()> {
    while !values.is_empty() {
        let (length, rest) = values.split_first_chunk::<LENGTH_BYTES>()?;
        let (document, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if !document.starts_with(length) || raw.len() + document.len() > raw_size {
            return None;
        }
        raw.extend_from_slice(document);
        values = rest;
    }
    Some(())
}

fn malformed(problem: &str) -> ParquetError {
    ParquetError::General(problem.to_owned())
}
