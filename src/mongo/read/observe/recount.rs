//! Counts what is overdue by the daemon's own way to the documents, where a range of the index cannot say.

use std::collections::BTreeMap;

use bson::{Document, RawDocument};
use itertools::Itertools;

use super::count::Group;
use crate::{
    model::{Moment, Placeholders, TimeRange},
    mongo::{
        connect::{Mongo, MongoError},
        read::{
            access::TimeAccess,
            groups::{GroupRules, Keeping},
        },
    },
    policy::{AuditSettings, TenantDoubt},
};

pub struct Recount<'a> {
    pub access: &'a TimeAccess,
    pub groups: Option<&'a GroupRules>,
    pub query: Document,
    pub cutoff: Moment,
    pub placeholders: Placeholders,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recounted {
    pub overdue: Group,
    /// The time of the oldest of them.
    pub oldest: Option<Moment>,
    /// Under `retain_by` or `keep_last`, since when the longest has been due.
    pub due_since: Option<Moment>,
    pub doubts: BTreeMap<TenantDoubt, Group>,
}

impl Recounted {
    fn add(&mut self, document: &RawDocument, time: Moment) {
        self.overdue.add(document);
        self.oldest = self.oldest.into_iter().chain([time]).min();
    }

    /// False if there is more than `most`.
    async fn read(&mut self, mongo: &Mongo, recount: &Recount<'_>, limits: &AuditSettings) -> Result<bool, MongoError> {
        let Recount { access, groups, query, cutoff, placeholders } = recount;
        let (paths, most) = (groups.iter().flat_map(|rules| &rules.paths).collect_vec(), limits.count_limit);
        let bounds = (most + 1, limits.query_timeout);
        let (mut scan, mut read) =
            (mongo.scan_fields(access, TimeRange::before(*cutoff), query, &paths, bounds).await?, 0);
        while let Some(reply) = scan.next().await? {
            let (documents, room) = (reply.documents()?, most - read);
            let dated = documents.iter().take(room as usize).filter_map(|one| Some((*one, access.field.read(one)?)));
            let old = dated.filter(|(_, dates)| dates.latest < *cutoff && !placeholders.covers(*dates));
            let old = old.map(|(document, dates)| (document, dates.latest)).collect_vec();
            match groups {
                None => old.iter().for_each(|(document, time)| self.add(document, *time)),
                Some(rules) => self.judge(mongo, rules, &old).await?,
            }
            read += documents.len() as u64;
            if read > most {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn judge(
        &mut self,
        mongo: &Mongo,
        rules: &GroupRules,
        old: &[(&RawDocument, Moment)],
    ) -> Result<(), MongoError> {
        for ((document, time), stay) in old.iter().zip(rules.stays(mongo, old).await?) {
            if let Some(Keeping::Doubt(doubt)) = stay.keeping {
                self.doubts.entry(doubt).or_default().add(document);
            } else if stay.is_over(rules.now) {
                self.add(document, *time);
                self.due_since = Some(match self.due_since {
                    None => rules.due_since(mongo, document, *time, stay).await?,
                    Some(since) => since.min(stay.until.max(stay.displaced_by)),
                });
            }
        }
        Ok(())
    }
}

impl Mongo {
    pub async fn recount(&self, recount: &Recount<'_>, limits: &AuditSettings) -> Result<Recounted, MongoError> {
        let mut found = Recounted::default();
        let is_whole = match found.read(self, recount, limits).await {
            Err(error) if error.is_timeout() => false,
            read => read?,
        };
        found.doubts.values_mut().chain([&mut found.overdue]).for_each(|group| group.size.exact = is_whole);
        Ok(found)
    }
}
