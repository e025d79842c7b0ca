//! Ordinary documents, each of which is archived and deleted by itself.

use bson::RawDocument;
use bytes::Bytes;

use super::{selection::Selected, selector::Selector};
use crate::{model::Dates, mongo::MongoError};

pub async fn select(
    selector: &Selector,
    reply: &Bytes,
    documents: &[&RawDocument],
) -> Result<Vec<Selected>, MongoError> {
    let mongo = &selector.mongo;
    let asks_server = !selector.references().is_empty() || selector.groups.is_some();
    let _step = if asks_server { mongo.step().await } else { mongo.step_on_host().await };
    let is_referenced = mongo.referenced(&selector.access.namespace, selector.references(), documents).await?;
    let dates: Vec<Option<Dates>> = documents.iter().map(|document| selector.access.field.read(document)).collect();
    let are_due = selector.are_due(documents, &dates).await?;
    let is_taken = |position: &usize| are_due[*position] && !is_referenced[*position];
    let taken_bytes: usize = (0..documents.len()).filter(is_taken).map(|at| documents[at].as_bytes().len()).sum();
    // A few documents are copied, so that they do not keep a whole reply alive.
    let shared = (taken_bytes >= reply.len() / 4 * 3).then_some(reply);
    let reads_filing_field = selector.access.field == selector.scheme.time_field;
    let select = |(position, document): (usize, &&RawDocument)| {
        mongo.make_way(position);
        let record = is_taken(&position).then(|| {
            // A TTL can be on another field than the one that the archive files documents under.
            let filed_by = if reads_filing_field { dates[position] } else { selector.scheme.time_field.read(document) };
            selector.scheme.record_to_archive(document, filed_by, selector.policy.fields(), shared)
        });
        let taken = record.flatten().map(|record| selector.with_target(record, document, 1));
        Selected::document(dates[position], taken)
    };
    Ok(documents.iter().enumerate().map(select).collect())
}
