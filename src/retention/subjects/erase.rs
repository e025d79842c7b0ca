//! `subject erase`: live data first, so that nothing is exported again, and then every archive.

use bson::Uuid;
use itertools::Itertools;
use serde::Serialize;

use super::{eraser::SubjectEraser, request::SubjectRequest};
use crate::{
    archive::Digest,
    mongo::{
        Mongo,
        connect::Topology,
        control::{Signature, SubjectReceipt},
    },
    retention::{
        base::{Operator, WorkError},
        purge::QueryTrust,
    },
};

const INTERRUPTED: &str = "it was interrupted, or is still running; run it again";
const OPLOG: &str = "the oplog has the documents until it rolls over";
const BACKUPS: &str = "backups have the documents until they expire";

#[derive(Serialize)]
pub struct SubjectErasure {
    pub preview: bool,
    /// Nothing is left that another run could remove.
    pub finished: bool,
    #[serde(flatten)]
    pub receipt: SubjectReceipt,
    /// How to remove what remains. The receipt lacks these, since they can name documents.
    pub advice: Vec<String>,
}

impl SubjectRequest<'_> {
    fn digest(&self, salt: &str) -> String {
        let values = self.places.iter().flat_map(|place| place.matcher.filter.canonical().into_bytes());
        Digest::of(&salt.bytes().chain(values).collect_vec()).hex()
    }

    fn new_receipt(&self, signature: Signature) -> SubjectReceipt {
        let (id, (finished_at, collections, remains)) = (Uuid::new().to_string(), <_>::default());
        let (digest, subject) = (Some(self.digest(&id)), self.name.to_owned());
        SubjectReceipt { id, subject, signature, finished_at, collections, remains, digest }
    }

    /// Without an operator it is a preview, and only reads.
    pub async fn erase(
        &self,
        mongo: &Mongo,
        operator: Option<&Operator<'_>>,
        tick: &dyn Fn(),
    ) -> Result<SubjectErasure, WorkError> {
        let server = mongo.server().await?;
        let unsigned = Signature { reason: String::new(), by: String::new(), at: server.now };
        let receipt = self.new_receipt(operator.map_or(unsigned, |operator| operator.signature.clone()));
        let mut eraser = SubjectEraser::new(self, mongo, operator, tick, receipt);
        let mut trusts = Vec::new();
        for place in &self.places {
            // A pause on any of them stops the request before it has begun.
            eraser.permit(place).await?;
            let doubts = self.doubts(mongo, place).await?;
            trusts.push(if doubts.is_empty() { QueryTrust::Checked } else { QueryTrust::Doubted });
            eraser.open.extend(doubts);
        }
        eraser.begin().await?;
        for place in &self.places {
            eraser.receipt.count_in(&place.namespace);
            eraser.erase_live(place).await?;
        }
        for (place, trust) in self.places.iter().zip(trusts) {
            eraser.erase_archived(place, trust).await?;
        }
        eraser.open.extend(self.restored_copies(mongo).await?);
        eraser.finish(server.topology).await
    }
}

impl SubjectEraser<'_> {
    /// An unfinished request for the same person goes on under its own receipt.
    async fn begin(&mut self) -> Result<(), WorkError> {
        let Some(operator) = self.operator else { return Ok(()) };
        let is_ours = |one: &SubjectReceipt| one.digest == Some(self.request.digest(&one.id));
        self.control.subject_receipts().await?.into_iter().filter(is_ours).for_each(|earlier| self.receipt = earlier);
        self.receipt.remains = [INTERRUPTED.to_owned()].into();
        let detail = format!("{}, receipt {}", self.request.name, self.receipt.id);
        self.control.record("subject-erase", None, detail, &operator.signature).await?;
        self.save().await
    }

    async fn finish(mut self, topology: Topology) -> Result<SubjectErasure, WorkError> {
        let (finished, remains) = (self.open.is_empty(), &mut self.receipt.remains);
        remains.remove(INTERRUPTED);
        remains.append(&mut self.open);
        for (name, count) in self.shared.difference(&self.going).map(|(name, _)| name).counts() {
            remains.insert(format!(
                "{count} live documents in {} stay, since other parents have them too",
                name.escaped()
            ));
        }
        remains.extend(
            (topology != Topology::Standalone).then(|| OPLOG.to_owned()).into_iter().chain([BACKUPS.to_owned()]),
        );
        if finished && self.operator.is_some() {
            (self.receipt.finished_at, self.receipt.digest) = (Some(self.mongo.server().await?.now), None);
        }
        self.save().await?;
        let receipt = SubjectReceipt { digest: None, ..self.receipt };
        Ok(SubjectErasure {
            preview: self.operator.is_none(),
            finished,
            receipt,
            advice: self.advice.into_iter().unique().collect(),
        })
    }
}
