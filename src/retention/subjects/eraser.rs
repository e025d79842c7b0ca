//! What one run of `subject erase` has done and found so far.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bson::Bson;

use super::{live::DocumentKey, request::SubjectRequest};
use crate::{
    archive::Lead,
    model::Namespace,
    mongo::{
        Mongo,
        control::{Control, SubjectReceipt},
    },
    retention::base::{Operator, WorkError},
};

pub struct SubjectEraser<'a> {
    pub request: &'a SubjectRequest<'a>,
    pub mongo: &'a Mongo,
    pub control: Control,
    /// `None` for a preview.
    pub operator: Option<&'a Operator<'a>>,
    pub tick: &'a dyn Fn(),
    pub receipt: SubjectReceipt,
    /// What keeps it from being finished.
    pub open: BTreeSet<String>,
    pub advice: Vec<String>,
    pub going: HashSet<DocumentKey>,
    pub shared: HashSet<DocumentKey>,
    /// For each collection where a hold keeps live matches, their `_id`s. A time series has none.
    pub held: BTreeMap<Namespace, Vec<Bson>>,
    /// Those that a preview would have written to the archive.
    pub leads: BTreeMap<Namespace, Vec<Lead>>,
}

impl<'a> SubjectEraser<'a> {
    pub fn new(
        request: &'a SubjectRequest<'a>,
        mongo: &'a Mongo,
        operator: Option<&'a Operator<'a>>,
        tick: &'a dyn Fn(),
        receipt: SubjectReceipt,
    ) -> Self {
        let control = mongo.control(&request.config.daemon.control_database);
        let (open, advice, going, shared, held, leads) = <_>::default();
        Self { request, mongo, control, operator, tick, receipt, open, advice, going, shared, held, leads }
    }

    pub async fn save(&self) -> Result<(), WorkError> {
        if self.operator.is_some() {
            self.control.save_subject_receipt(&self.receipt).await?;
        }
        Ok(())
    }
}
