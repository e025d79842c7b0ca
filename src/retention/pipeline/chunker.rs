//! Cuts the stream of documents into chunks, each of which becomes at most one batch.

use std::collections::{BTreeMap, HashMap, HashSet, hash_map::Entry};

use tokio::sync::oneshot;

use super::source::{ChildRecord, Taken};
use crate::{
    archive::{Identity, Partition, Record},
    model::Moment,
};

/// Bounds the bookkeeping for tiny documents.
const MAX_RECORDS: usize = 25_000;
/// More identities than can be between the cursor and the deleters.
const REMEMBERED: usize = 8 * MAX_RECORDS;

/// Its records lie in one time folder.
pub struct Chunk {
    pub taken: Vec<Taken>,
    /// Those of `taken`, each once, or some of an oversized family whose head is in a later chunk.
    pub children: Vec<ChildRecord>,
    /// Every document before this time is in this chunk or an earlier one.
    pub through: Moment,
    /// The reader goes on once this is dropped.
    pub taken_up: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
struct OpenChunk {
    taken: Vec<Taken>,
    children: Vec<ChildRecord>,
    positions: HashMap<(usize, Identity), usize>,
}

impl OpenChunk {
    fn close(self, through: Moment) -> Chunk {
        Chunk { taken: self.taken, children: self.children, through, taken_up: None }
    }
}

pub struct Chunker {
    size: usize,
    most_records: usize,
    open: BTreeMap<Partition, OpenChunk>,
    bytes: usize,
    count: usize,
    children: usize,
    /// Where the cursor is, and where it was at the last cut.
    position: Moment,
    cut_at: Moment,
    /// Identities met at this position, in two generations.
    met: [HashSet<Identity>; 2],
}

impl Chunker {
    pub fn new(size: usize, most_records: Option<u64>, from: Moment) -> Self {
        let most_records = most_records.map_or(MAX_RECORDS, |most| most.min(MAX_RECORDS as u64) as usize);
        Self {
            size,
            most_records,
            open: BTreeMap::new(),
            bytes: 0,
            count: 0,
            children: 0,
            position: from,
            cut_at: from,
            met: Default::default(),
        }
    }

    pub fn has_records(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn position(&self) -> Moment {
        self.position
    }

    /// Moves to the next document, and returns the chunks that close before it. Batches end where the time changes
    /// if they can, so that they do not overlap, and at one of `seams`, so that they line up with the archive's.
    pub fn advance(&mut self, position: Moment, next_size: usize, seams: &[Moment]) -> Vec<Chunk> {
        let has_moved = position > self.position;
        let is_at_seam = has_moved
            && seams.get(seams.partition_point(|seam| *seam <= self.position)).is_some_and(|seam| *seam <= position);
        if has_moved {
            self.position = position;
            self.met.iter_mut().filter(|met| !met.is_empty()).for_each(|met| {
                met.clear();
                met.shrink_to(16);
            });
        }
        let is_past = |eighths: usize| {
            self.bytes + next_size > self.size * eighths / 8
                || self.count >= self.most_records * eighths / 8
                || self.children >= MAX_RECORDS * eighths / 8
        };
        let should_cut = is_past(if is_at_seam {
            1
        } else if has_moved {
            8
        } else {
            10
        });
        if should_cut && self.has_records() { self.cut(self.position) } else { Vec::new() }
    }

    /// A cursor meets a document twice if it is removed and inserted again. The second version waits for the next
    /// pass: were it archived now, a delete still under way for the first could rely on a copy that is not the newest.
    pub fn push(&mut self, (record, target): Taken, children: Vec<ChildRecord>) {
        if self.met[1].contains(&record.identity) || !self.met[0].insert(record.identity) {
            return;
        }
        if self.met[0].len() >= REMEMBERED {
            self.met[1] = std::mem::take(&mut self.met[0]);
        }
        self.bytes += record.bytes.len();
        self.count += 1;
        self.open.entry(Partition::of(record.time)).or_default().taken.push((record, target));
        children.into_iter().for_each(|child| self.push_child(child));
    }

    /// One that several parents of a chunk share is filed under the latest of them.
    pub fn push_child(&mut self, child: ChildRecord) {
        let open = self.open.entry(Partition::of(child.record.time)).or_default();
        match open.positions.entry((child.member, child.place)) {
            Entry::Occupied(known) => {
                let known = &mut open.children[*known.get()].record;
                let (since, time) = (
                    known.shared_since.unwrap_or(known.time).min(child.record.time),
                    known.time.max(child.record.time),
                );
                let content = if time == child.record.time { child.record } else { known.clone() };
                *known = Record { shared_since: (since < time).then_some(since), ..content };
            }
            Entry::Vacant(new) => {
                new.insert(open.children.len());
                (self.bytes, self.children) = (self.bytes + child.record.bytes.len(), self.children + 1);
                open.children.push(child);
            }
        }
    }

    /// For children that go ahead of their parent. Its chunks move no checkpoint.
    pub fn for_children(&self) -> Self {
        Self::new(self.size, None, self.cut_at)
    }

    /// Closes what is open if the next document would, whatever its time. A huge one need not wait for another.
    pub fn cut_if_overfull(&mut self) -> Vec<Chunk> {
        if self.bytes > self.size * 10 / 8 { self.cut(self.position) } else { Vec::new() }
    }

    /// Closes what is open. There is always a last chunk, if only an empty one, to carry `through`.
    pub fn cut(&mut self, through: Moment) -> Vec<Chunk> {
        let parts = std::mem::take(&mut self.open).into_values();
        let mut chunks: Vec<Chunk> = parts.map(|open| open.close(self.cut_at)).collect();
        match chunks.last_mut() {
            Some(last) => last.through = through,
            None => chunks.push(OpenChunk::default().close(through)),
        }
        (self.bytes, self.count, self.children, self.cut_at) = (0, 0, 0, through);
        chunks
    }
}

#[cfg(test)]
mod tests {
    use bson::{Uuid, rawdoc};

    use super::*;
    use crate::{archive::Scheme, model::TimeField};

    /// Each document has 25 bytes, so a chunk of 200 holds eight.
    fn sizes(documents: &[(i32, i64)], seams: &[Moment]) -> Vec<(usize, i64)> {
        let scheme = Scheme::new(Uuid::new(), TimeField::date("t"));
        let mut chunker = Chunker::new(200, None, Moment::from_millis(0));
        let mut chunks = Vec::new();
        for (id, time) in documents {
            let document = rawdoc! { "_id": *id, "t": bson::DateTime::from_millis(*time) };
            let record = scheme.record(&document, document.as_bytes().to_vec().into());
            chunks.extend(chunker.advance(record.time, record.bytes.len(), seams));
            chunker.push((record, None), Vec::new());
        }
        chunks.extend(chunker.cut(Moment::MAX));
        chunks.iter().map(|chunk| (chunk.taken.len(), chunk.through.millis())).collect()
    }

    #[test]
    fn a_chunk_ends_where_the_time_changes_unless_the_tie_is_too_large() {
        let in_threes: Vec<_> = (0..12).map(|id| (id, i64::from(id / 3))).collect();
        assert_eq!(sizes(&in_threes, &[]), [(9, 3), (3, i64::MAX)]);
        let one_time: Vec<_> = (0..12).map(|id| (id, 5)).collect();
        assert_eq!(sizes(&one_time, &[]), [(10, 5), (2, i64::MAX)]);
    }

    #[test]
    fn chunks_line_up_with_the_archive() {
        let documents: Vec<_> = (0..6).map(|id| (id, i64::from(id))).collect();
        assert_eq!(sizes(&documents, &[Moment::from_millis(4)]), [(4, 4), (2, i64::MAX)]);
    }

    #[test]
    fn the_checkpoint_moves_only_with_the_last_month_of_a_cut() {
        assert_eq!(sizes(&[(1, 1), (2, 40 * 86_400_000)], &[]), [(1, 0), (1, i64::MAX)]);
    }

    #[test]
    fn a_document_met_twice_is_taken_once() {
        assert_eq!(sizes(&[(1, 5), (2, 5), (1, 5)], &[]), [(2, i64::MAX)]);
    }
}
