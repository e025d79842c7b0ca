//! The watch on native TTL. It needs neither the store nor the collection's lease, so that a stuck export cannot
//! keep it from recording a gap or engaging the brake.

use std::time::Duration;

use super::{
    Braking, Margin, Margins, Track,
    brake::whole_seconds,
    gap::{self, Loss},
    margins,
};
use crate::{
    mongo::control::{Control, Gap, Watch},
    policy::{Moment, Namespace, assign},
    retention::{Job, WorkError, subject::Subject},
};

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// The smallest of the collection's margins. `None` if no TTL is at work, or one cannot be followed.
    pub margin_seconds: Option<f64>,
    pub is_braked: bool,
    /// How often the collection needs a look and a turn.
    pub period: Duration,
}

impl Job {
    pub async fn guard(&self, namespace: &Namespace) -> Result<Outlook, WorkError> {
        let mut outlook = Outlook { margin_seconds: None, is_braked: false, period: self.config.daemon.interval };
        let control = self.control();
        control.establish().await?;
        let brake = control.brake(namespace).await?;
        let Some(subject) = Subject::observe(&self.mongo, namespace).await? else { return Ok(outlook) };
        let assignment = assign(&self.config, namespace);
        let looked = margins(&self.mongo, &control, &subject, &assignment, brake.as_ref()).await;
        let may_brake = assignment.policies.iter().any(|policy| policy.brake);
        let is_unparked = subject.ttls().iter().any(|ttl| !ttl.is_parked() && subject.can_change(ttl));
        let reason = match &looked {
            _ if !may_brake || !is_unparked => None,
            _ if !control.holds_on(namespace, Some(subject.uuid)).await.is_ok_and(|holds| holds.is_empty()) => {
                Some("a hold is in force, or the holds cannot be read")
            }
            Ok(margins) if !margins.refused.is_empty() => Some("the export cannot follow a TTL"),
            Ok(margins) => margins
                .measured
                .iter()
                .any(|margin| margin.policy.brake && margin.needs_brake())
                .then_some("the export's margin ran short"),
            Err(error) => matches!(error, WorkError::Refused(_)).then_some("the collection cannot be exported"),
        };
        let engaged = match reason {
            Some(reason) => Braking::new(&self.mongo, &self.config, namespace).engage(reason).await,
            None => Ok(()),
        };
        let Margins { measured, refused } = looked?;
        for margin in &measured {
            note(&control, &subject, margin).await?;
            if margin.policy.brake && margin.needs_brake() && !subject.can_change(&margin.track.ttl) {
                let index = margin.track.ttl.index.as_deref();
                tracing::error!(namespace = %namespace.escaped(), index, "the brake cannot park a time series' TTL index; drop it to keep the data");
            }
        }
        outlook.margin_seconds = measured.iter().map(Margin::seconds).reduce(f64::min).filter(|_| refused.is_empty());
        for track in measured.iter().map(|margin| &margin.track).chain(refused.iter().map(|(track, _)| track)) {
            outlook.period = outlook.period.min(track.leads.period);
            outlook.is_braked |= track.is_braked() || reason.is_some();
        }
        engaged.map(|()| outlook)
    }
}

/// Compares this look with the last, and stores it in its place.
async fn note(control: &Control, subject: &Subject, margin: &Margin) -> Result<(), WorkError> {
    let (namespace, key) = (subject.namespace(), margin.track.key());
    let watch = Watch {
        namespace: namespace.clone(),
        collection_uuid: subject.uuid.to_string(),
        unexported_from: margin.unexported_from(),
        was_seen: margin.oldest_unexported == Some(margin.unexported_from()),
        ttl_seconds: whole_seconds(margin.track.ttl.after),
    };
    let before = control.watch(namespace, &key).await?.filter(|before| before.collection_uuid == watch.collection_uuid);
    if let Some(loss) = before.as_ref().and_then(|before| gap::between(before, margin.into())) {
        record_gap(control, subject, &margin.policy.name, &margin.track, margin.exported_through, loss).await?;
    }
    if before.as_ref() != Some(&watch) {
        control.save_watch(&key, &watch).await?;
    }
    Ok(())
}

/// Losses join into one gap for as long as the export stands at the same place.
pub(super) async fn record_gap(
    control: &Control,
    subject: &Subject,
    policy: &str,
    track: &Track,
    exported_through: Moment,
    loss: Loss,
) -> Result<(), WorkError> {
    let (namespace, Loss { range, is_certain }) = (subject.namespace().clone(), loss);
    tracing::error!(namespace = %namespace.escaped(), from = %range.from, to = %range.to, "TTL may have removed documents before they were exported");
    let gap = Gap {
        namespace,
        policy: policy.to_owned(),
        field: track.ttl.field.clone(),
        range,
        is_certain,
        noticed_at: subject.server.now,
        is_acknowledged: false,
    };
    Ok(control.add_gap(&format!("{} {} {exported_through}", subject.uuid, track.key()), gap).await?)
}
