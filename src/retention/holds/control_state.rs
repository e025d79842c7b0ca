//! The holds, with all else in the control database that a report needs, read once.

use super::trace::{Followed, trace};
use crate::{
    model::Namespace,
    mongo::{
        Mongo, MongoError,
        control::{Brake, Control, Gap, Hold, Pause},
    },
    policy::{ApprovalRecords, Config},
};

#[derive(Default)]
pub struct ControlState {
    /// `None` if there are no holds.
    pub followed: Option<Followed>,
    pub pauses: Vec<Pause>,
    pub brakes: Vec<Brake>,
    pub gaps: Vec<Gap>,
    pub approvals: ApprovalRecords,
}

impl ControlState {
    pub async fn read(mongo: &Mongo, control: &Control, config: &Config) -> Result<Self, MongoError> {
        if control.identity().await?.is_none() {
            return Ok(Self::default());
        }
        let (holds, pauses, brakes, gaps, approvals) = tokio::join!(
            control.holds(),
            control.pauses(),
            control.brakes(),
            control.gaps(),
            control.approval_records()
        );
        let followed = match holds? {
            holds if holds.is_empty() => None,
            holds => Some(trace(mongo, control, config, holds).await?),
        };
        Ok(Self { followed, pauses: pauses?, brakes: brakes?, gaps: gaps?, approvals: approvals? })
    }

    pub fn holds(&self) -> &[Hold] {
        self.followed.as_ref().map_or(&[], |followed| &followed.holds)
    }

    pub fn brake(&self, namespace: &Namespace) -> Option<&Brake> {
        self.brakes.iter().find(|brake| brake.namespace == *namespace)
    }
}
