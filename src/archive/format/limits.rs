//! The largest files that are read. A batch past these is not written either, since nothing could restore it.

use super::manifest::Manifest;

/// The largest `batch_size`, the last document past it, and room to spare.
const MAX_RAW_BYTES: u64 = 256 << 20;
/// Parquet's typed columns repeat what is in `_bson`.
const MAX_FILE_BYTES: u64 = 2 * MAX_RAW_BYTES;
/// Documents or buckets. Each costs memory however small it is.
const MAX_RECORDS: u64 = 100_000;
const MAX_MEASUREMENTS: u64 = 16_000_000;

impl Manifest {
    /// Why the data file that it describes may not be read, if there is a reason.
    pub(in crate::archive) fn excess(&self) -> Option<String> {
        let buckets = self.buckets.len() as u64;
        let limits = [
            (self.raw_size, MAX_RAW_BYTES, "bytes of BSON"),
            (self.size, MAX_FILE_BYTES, "bytes in its data file"),
            (self.count, if buckets == 0 { MAX_RECORDS } else { MAX_MEASUREMENTS }, "documents"),
            (buckets, MAX_RECORDS, "buckets"),
        ];
        if let Some((found, limit, what)) = limits.into_iter().find(|(found, limit, _)| found > limit) {
            return Some(format!("describes a batch of {found} {what}, past the limit of {limit}"));
        }
        let in_buckets = self.buckets.iter().map(|bucket| bucket.count as u64).fold(0, u64::saturating_add);
        (buckets > 0 && in_buckets != self.count)
            .then(|| format!("has {in_buckets} measurements in its buckets, but a count of {}", self.count))
    }
}
