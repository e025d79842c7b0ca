//! The size of a family, for people and for scripts.

use bytesize::ByteSize;
use itertools::Itertools;
use serde::Serialize;

use super::words;
use crate::{
    model::Namespace,
    mongo::read::{
        family::{Family, Volume},
        observe::Count,
    },
};

/// What some families have in one collection.
#[derive(Clone, Debug, Serialize)]
pub struct FamilyPart {
    pub namespace: Namespace,
    #[serde(flatten)]
    pub volume: Volume,
    /// Otherwise the count stopped at a limit.
    pub exact: bool,
}

impl FamilyPart {
    /// The parents come first.
    pub fn all(family: &Family, volumes: &[Volume], exact: bool) -> Vec<Self> {
        let members = family.members.iter().zip(volumes);
        members.map(|(member, volume)| Self { namespace: member.namespace.clone(), volume: *volume, exact }).collect()
    }

    fn list(parts: &[Self]) -> String {
        let describe = |Self { namespace, volume, exact }: &Self| {
            let documents = words::documents(Count { count: volume.documents, exact: *exact });
            format!("{documents} ({}) in {}", ByteSize(volume.bytes), namespace.escaped())
        };
        parts.iter().map(describe).join(", ")
    }

    pub fn sentence(parts: &[Self]) -> Option<String> {
        let list = Self::list(parts);
        (!parts.is_empty())
            .then(|| format!("With children, that is {list}. A child stays while another parent has it."))
    }

    /// To follow the number of parents.
    pub fn with_children(parts: &[Self]) -> String {
        parts.get(1..).map(|children| format!(", with their children ({}),", Self::list(children))).unwrap_or_default()
    }
}
