//! What keeps a whole family: a hold on a member, or a GridFS file that is not complete.

use std::{collections::HashSet, fmt, time::Duration};

use bson::{Bson, RawBsonRef, RawDocument, doc};
use itertools::Itertools;

use super::{
    children::{FamilyReader, key_of},
    layout::{FamilyLink, Volume},
};
use crate::{
    model::{Moment, Namespace, equality_key},
    mongo::{
        connect::MongoError,
        read::references::{keys_of, spellings},
    },
};

/// Chunks that have had no file for longer were abandoned, and keep nothing.
pub const LONGEST_UPLOAD: Duration = Duration::from_secs(24 * 3600);
const IDS_PER_QUERY: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keeper {
    Held(Namespace),
    /// In the bucket with these files.
    Incomplete(Namespace),
    UnclearKey(Namespace, String),
}

impl fmt::Display for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(on) => write!(f, "a legal hold keeps a member of its family in {}", on.escaped()),
            Self::Incomplete(files) => {
                write!(
                    f,
                    "a file of its family in {} is still being uploaded, or has the wrong number of chunks",
                    files.escaped()
                )
            }
            Self::UnclearKey(on, key) => {
                write!(f, "`{key}` in {} has a value by which children cannot be looked up", on.escaped())
            }
        }
    }
}

fn whole_number(file: &RawDocument, name: &str) -> Option<u64> {
    match file.get(name).ok()?? {
        RawBsonRef::Int32(number) => number.try_into().ok(),
        RawBsonRef::Int64(number) => number.try_into().ok(),
        RawBsonRef::Double(number) => (number >= 0.0).then_some(number as u64),
        _ => None,
    }
}

/// The chunks that an entry of a GridFS bucket promises.
pub(super) fn promised(file: &RawDocument) -> Option<Volume> {
    let (bytes, each) = (whole_number(file, "length")?, whole_number(file, "chunkSize").filter(|size| *size > 0)?);
    Some(Volume { documents: bytes.div_ceil(each), bytes })
}

/// Some drivers give an empty file one empty chunk.
pub fn is_complete(file: &RawDocument, chunks: u64) -> bool {
    promised(file).is_some_and(|promised| (promised.documents..=promised.documents.max(1)).contains(&chunks))
}

/// The number of a chunk, unless its file's entry has no room for it.
pub fn place_in(file: &RawDocument, chunk: &RawDocument) -> Option<u64> {
    whole_number(chunk, "n").filter(|number| promised(file).is_none_or(|all| *number < all.documents.max(1)))
}

pub(super) fn id_key(document: &RawDocument) -> Vec<u8> {
    document.get("_id").ok().flatten().map(equality_key).unwrap_or_default()
}

/// The keys of `parents` along `link`, each with its parent's position, and the parents whose keys cannot be read.
pub(super) fn keys_along(link: &FamilyLink, parents: &[&RawDocument]) -> (Vec<(usize, Bson)>, Vec<usize>) {
    let (mut keys, mut unreadable) = (Vec::new(), Vec::new());
    for (position, parent) in parents.iter().enumerate() {
        match keys_of(parent, &link.link.key) {
            Some(own) => keys.extend(own.into_iter().map(|key| (position, key))),
            None => unreadable.push(position),
        }
    }
    (keys, unreadable)
}

impl FamilyReader<'_> {
    /// The positions of those among `documents` that a hold matches.
    pub(super) async fn held(&mut self, member: usize, documents: &[&RawDocument]) -> Result<Vec<usize>, MongoError> {
        let (member, mut held) = (&self.family.members[member], HashSet::new());
        if member.held.is_empty() {
            return Ok(Vec::new());
        }
        let ids = documents.iter().map(|document| keys_of(document, "_id").and_then(|mut ids| ids.pop())).collect_vec();
        for part in ids.chunks(IDS_PER_QUERY) {
            let filter = doc! { "_id": { "$in": part.iter().flatten().collect_vec() }, "$or": &member.held };
            let mut arguments = doc! { "filter": filter, "projection": { "_id": 1 } };
            arguments.extend(member.has_id_index.then(|| ("hint".to_owned(), doc! { "_id": 1 }.into())));
            held.extend(self.find(&member.namespace, arguments).await?.iter().map(|found| id_key(found)));
        }
        Ok(documents.iter().zip(ids).positions(|(one, id)| id.is_none() || held.contains(&id_key(one))).collect())
    }

    /// The parents among `keys` that name a file whose first chunk is new, and which has no entry yet.
    pub(super) async fn uploading(
        &mut self,
        link: &FamilyLink,
        keys: &[(usize, Bson)],
    ) -> Result<Vec<usize>, MongoError> {
        let Some(chunks) = self.family.chunks_of(link.child).filter(|_| link.link.field == "_id") else {
            return Ok(Vec::new());
        };
        let (since, mut parents) = (Moment::host_now() - LONGEST_UPLOAD, Vec::new());
        let spelt =
            keys.iter().enumerate().flat_map(|(at, (_, key))| spellings(key).into_iter().map(move |one| (at, one)));
        for part in spelt.collect_vec().chunks(IDS_PER_QUERY) {
            let among = |keys: &[&(usize, Bson)]| doc! { "$in": keys.iter().map(|(_, key)| key).collect_vec() };
            let mut open = part.iter().collect_vec();
            let filter = doc! { "_id": among(&open) };
            let listed = self.find(&link.link.child, doc! { "filter": filter, "projection": { "_id": 1 } }).await?;
            let listed: HashSet<Vec<u8>> = listed.iter().map(|file| id_key(file)).collect();
            let is_listed = |(_, key): &&(usize, Bson)| key_of(key).is_some_and(|key| listed.contains(&key));
            let finished: HashSet<usize> = part.iter().filter(is_listed).map(|(at, _)| *at).collect();
            open.retain(|(at, _)| !finished.contains(at));
            if open.is_empty() {
                continue;
            }
            let first = doc! { "filter": { "files_id": among(&open), "n": 0 }, "projection": { "files_id": 1 } };
            for chunk in self.find(&chunks.link.child, first).await? {
                let is_new = chunk.get_object_id("_id").is_ok_and(|id| Moment::from(id.timestamp()) > since);
                let file = chunk.get("files_id").ok().flatten().filter(|_| is_new).map(equality_key);
                parents.extend(
                    open.iter().filter(|(_, key)| file.is_some() && key_of(key) == file).map(|(at, _)| keys[*at].0),
                );
            }
        }
        Ok(parents)
    }
}
