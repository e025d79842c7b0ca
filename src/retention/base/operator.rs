//! The person behind a command that changes something.

use std::env;

use super::error::WorkError;
use crate::{
    model::ControlId,
    mongo::{
        Mongo, MongoError,
        control::{Control, Signature},
    },
    policy::Config,
};

pub struct Operator<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub control: Control,
    pub control_id: ControlId,
    pub signature: Signature,
}

pub async fn sign(control: &Control, reason: &str) -> Result<Signature, MongoError> {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| env::var(name).ok())
        .unwrap_or_else(|| "unknown".into());
    control.sign(&format!("{user}@{}", gethostname::gethostname().to_string_lossy()), reason).await
}

impl<'a> Operator<'a> {
    pub async fn sign_in(mongo: &'a Mongo, config: &'a Config, reason: &str) -> Result<Self, WorkError> {
        let control = mongo.control(&config.daemon.control_database);
        let signature = sign(&control, reason).await?;
        Ok(Self { mongo, config, control_id: control.establish().await?, control, signature })
    }
}
