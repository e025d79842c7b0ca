//! The choice of data file. A manifest records it whole, so that a batch can be written again without the policy.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Write},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::CParameter;

use super::{BatchName, DATA_SUFFIXES, Effort, Misfits, Record, Scheme, parquet};
use crate::policy::{ArchiveFormat, Column, Policy};

/// The quickest setting whose files are no larger than those of `mongodump --gzip`.
const LEVEL: i32 = 2;
const HASH_LOG: u32 = 17;
/// Of a yielding compression. zstd's own blocks of 128 KiB take long enough to be felt.
const BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "lowercase")]
pub enum Codec {
    /// Concatenated BSON in one zstd frame, which `zstd -dc | bsondump` reads.
    Bson,
    Parquet {
        columns: Vec<Column>,
    },
}

impl Codec {
    pub fn of(policy: &Policy) -> Self {
        match policy.archive().map(|archive| (archive.store.format, &archive.columns)) {
            Some((ArchiveFormat::Parquet, columns)) => Self::Parquet { columns: columns.clone() },
            Some((ArchiveFormat::Bson, _)) | None => Self::Bson,
        }
    }

    /// The policy's columns are those of its own collection, and mean nothing to a child.
    pub fn without_columns(self) -> Self {
        if self == Self::Bson { self } else { Self::Parquet { columns: Vec::new() } }
    }

    pub(in crate::archive) fn suffix(&self) -> &'static str {
        let [bson, parquet] = DATA_SUFFIXES;
        match self {
            Self::Bson => bson,
            Self::Parquet { .. } => parquet,
        }
    }

    pub fn encode(
        &self,
        name: &BatchName,
        scheme: &Scheme,
        records: &[Record],
        effort: Effort,
    ) -> io::Result<(Vec<u8>, Misfits)> {
        match self {
            Self::Bson => Ok((compress(records, effort)?, Misfits::new())),
            Self::Parquet { columns } => Ok(parquet::encode(columns, name, scheme, records)?),
        }
    }

    /// The documents, concatenated. It fails rather than produce more than `raw_size` bytes.
    pub(in crate::archive) fn decode(&self, file: &Bytes, raw_size: usize) -> io::Result<Vec<u8>> {
        match self {
            Self::Bson => zstd::bulk::decompress(file, raw_size),
            Self::Parquet { columns } => Ok(parquet::decode(columns, file, raw_size)?),
        }
    }

    /// Whether `file` holds exactly the bytes of `records`.
    pub(in crate::archive) fn decodes_to(&self, file: &Bytes, records: &[Record], effort: Effort) -> bool {
        if *self == Self::Bson {
            return streams_to(file, records, effort).unwrap_or(false);
        }
        self.decode(file, records.iter().map(|record| record.bytes.len()).sum()).is_ok_and(|raw| {
            let rest = records.iter().try_fold(&raw[..], |rest, record| rest.strip_prefix(&record.bytes[..]));
            rest.is_some_and(<[u8]>::is_empty)
        })
    }
}

/// A block at a time, so that the batch is not in memory once more.
fn streams_to(file: &[u8], records: &[Record], effort: Effort) -> io::Result<bool> {
    let mut decoded = BufReader::with_capacity(zstd::zstd_safe::DCtx::out_size(), zstd::Decoder::with_buffer(file)?);
    for record in records {
        let mut rest = &record.bytes[..];
        while !rest.is_empty() {
            if decoded.buffer().is_empty() {
                effort.make_way();
            }
            let block = decoded.fill_buf()?;
            let length = block.len().min(rest.len());
            if length == 0 || block[..length] != rest[..length] {
                return Ok(false);
            }
            decoded.consume(length);
            rest = &rest[length..];
        }
    }
    Ok(decoded.fill_buf()?.is_empty())
}

fn compress(records: &[Record], effort: Effort) -> io::Result<Vec<u8>> {
    let parameters = [CParameter::HashLog(HASH_LOG), CParameter::ChecksumFlag(true)];
    let mut file = if effort == Effort::Full {
        // In one piece, which zstd compresses faster than a stream.
        let raw: Cow<'_, [u8]> = match records {
            [only] => only.bytes[..].into(),
            _ => records.iter().map(|record| &record.bytes[..]).collect::<Vec<_>>().concat().into(),
        };
        let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
        parameters.into_iter().try_for_each(|parameter| compressor.set_parameter(parameter))?;
        compressor.compress(&raw)?
    } else {
        let mut encoder = zstd::Encoder::new(Vec::new(), LEVEL)?;
        parameters.into_iter().try_for_each(|parameter| encoder.set_parameter(parameter))?;
        encoder.set_pledged_src_size(Some(records.iter().map(|record| record.bytes.len() as u64).sum()))?;
        let mut pending = 0;
        for piece in records.iter().flat_map(|record| record.bytes.chunks(BLOCK_BYTES)) {
            encoder.write_all(piece)?;
            pending += piece.len();
            if pending >= BLOCK_BYTES {
                encoder.flush()?;
                effort.make_way();
                pending = 0;
            }
        }
        encoder.finish()?
    };
    file.shrink_to_fit();
    Ok(file)
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, Uuid, rawdoc};

    use super::*;
    use crate::{
        archive::format::layout::BatchId,
        model::{TimeField, TimeRange},
        policy::ColumnType,
    };

    fn parquet() -> Codec {
        Codec::Parquet { columns: vec![Column { name: "n".into(), field: "_id".into(), kind: ColumnType::Int64 }] }
    }

    fn sample(codec: &Codec, effort: Effort, count: i64, padding: usize) -> (Vec<Record>, Bytes) {
        let time_field = TimeField::date("at");
        let scheme = Scheme::new(Uuid::from_bytes([7; 16]), time_field);
        let document = |n: i64| rawdoc! { "_id": n, "at": DateTime::from_millis(n), "text": "x".repeat(padding) };
        let records: Vec<_> =
            (0..count).map(document).map(|one| scheme.record(&one, one.as_bytes().to_vec().into())).collect();
        let name = BatchName { id: BatchId { epoch: 1, sequence: 2 }, range: TimeRange::ALL, revision: 0 };
        let file = codec.encode(&name, &scheme, &records, effort).unwrap().0;
        (records, file.into())
    }

    #[test]
    fn only_the_exact_records_pass_the_read_back() {
        for (codec, effort) in [(Codec::Bson, Effort::Full), (Codec::Bson, Effort::Yielding), (parquet(), Effort::Full)]
        {
            let (mut records, file) = sample(&codec, effort, 3000, 1000);
            assert!(codec.decodes_to(&file, &records, effort));
            assert!(!codec.decodes_to(&file, &records[1..], effort));
            assert!(!codec.decodes_to(&file, &[&records[..], &records[..1]].concat(), effort));
            records.swap(0, 2999);
            assert!(!codec.decodes_to(&file, &records, effort));
            assert!(codec.decode(&file, 1000).is_err());
        }
    }

    #[test]
    fn no_damage_to_a_parquet_file_panics_or_passes_the_limit() {
        let codec = parquet();
        let (records, file) = sample(&codec, Effort::Full, 3, 10);
        let size = records.iter().map(|record| record.bytes.len()).sum();
        for position in 0..file.len() {
            assert!(codec.decode(&file.slice(..position), size).is_err());
            // The last is the largest number that Thrift can give as a length.
            for stray in [&[0][..], &[1], &[0x7f], &[0xff], &[file[position] ^ 0x10], &[0xfe, 0xff, 0xff, 0xff, 0x0f]] {
                let mut damaged = file.to_vec();
                damaged[position..].iter_mut().zip(stray).for_each(|(byte, stray)| *byte = *stray);
                assert!(codec.decode(&damaged.into(), size).unwrap_or_default().len() <= size);
            }
        }
    }
}
