//! Whether TTL got to documents before the export did, judged from two checks of the collection.

use std::time::Duration;

use super::{
    margin::{Margin, is_new},
    tracked::TrackedTtl,
};
use crate::{
    model::{Moment, TimeRange},
    mongo::control::{Control, Gap, TtlWatch},
    retention::base::{CollectionInfo, WorkError},
};

#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    pub range: TimeRange,
    pub is_certain: bool,
}

/// The monitor removes documents in time order, so it has not been past the oldest one that is left.
/// `tied` documents have the time of the oldest unexported one.
pub fn between(before: &TtlWatch, margin: &Margin, tied: u64) -> Option<Loss> {
    let Margin { now, exported_through, oldest, ref tracked, .. } = *margin;
    let horizon = horizon(before, margin);
    let has_moved_on = exported_through > before.unexported_from;
    let from = before.unexported_from.max(exported_through);
    let range = TimeRange { from, to: horizon.min(oldest.unwrap_or(Moment::MAX)) };
    // With nothing waiting at the first check, only a real absence leaves room for a document to come and go.
    let is_possible = before.was_seen || has_moved_on || now.since(from) > tracked.leads.reconcile;
    let is_tie_thinned =
        oldest == Some(before.unexported_from) && from < horizon && !has_moved_on && tied < before.tied;
    let loss = Loss { range: with_ties(range), is_certain: before.was_seen && !has_moved_on };
    (is_possible && !range.is_empty() || is_tie_thinned).then_some(loss)
}

/// The TTL may have been either value in the meantime.
fn horizon(before: &TtlWatch, margin: &Margin) -> Moment {
    margin.now - margin.tracked.ttl.after.min(Duration::from_secs(before.ttl_seconds.into()))
}

/// What TTL has removed since a rename that no change stream leads across may have been edited first.
pub fn across_rename(before: &TtlWatch, margin: &Margin) -> Option<Loss> {
    let (from, horizon) = (before.exposed_from.unwrap_or(before.unexported_from), horizon(before, margin));
    let range = with_ties(TimeRange { from, to: horizon.min(margin.oldest.unwrap_or(Moment::MAX)) });
    (before.is_unfollowed && from < horizon && !range.is_empty()).then_some(Loss { range, is_certain: false })
}

/// Others may have shared the time of the oldest document that is left.
fn with_ties(range: TimeRange) -> TimeRange {
    TimeRange { to: range.to.next(), ..range }
}

/// What TTL may have removed beside what [`between`] finds. `is_first` if this TTL has not been checked before.
pub fn unseen(margin: &Margin, is_first: bool) -> Option<Loss> {
    let Margin { tracked, progress, .. } = margin;
    let to = (margin.now - tracked.ttl.after).min(margin.oldest.unwrap_or(Moment::MAX));
    let from = if is_first {
        // It was made since the last turn, and has been at work unwatched.
        let is_exported = !tracked.is_own || progress.exported_through.is_some();
        (is_new(tracked, progress) && is_exported).then_some(margin.exported_through)?
    } else {
        // With no change stream, nothing shows whether documents were edited after their last comparison.
        let uncompared = TimeRange { from: margin.reconciled_through, to };
        let was_there = !tracked.is_own || progress.archived.is_some_and(|archived| archived.overlaps(uncompared));
        (progress.changes.is_none() && uncompared.from > Moment::MIN && was_there).then_some(uncompared.from)?
    };
    (from < to).then_some(Loss { range: with_ties(TimeRange { from, to }), is_certain: false })
}

/// Losses join into one gap for as long as the export stands at the same place.
pub(super) async fn record_gap(
    control: &Control,
    info: &CollectionInfo,
    policy: &str,
    tracked: &TrackedTtl,
    exported_through: Moment,
    Loss { range, is_certain }: Loss,
) -> Result<(), WorkError> {
    let (namespace, noticed_at) = (info.namespace().clone(), info.server.now);
    tracing::error!(namespace = %namespace.escaped(), from = %range.from, to = %range.to, "TTL may have removed documents before they were exported");
    let (policy, field) = (policy.to_owned(), tracked.ttl.field.clone());
    let gap = Gap { namespace, policy, field, range, is_certain, noticed_at, is_acknowledged: false };
    Ok(control.add_gap(&format!("{} {} {exported_through}", info.uuid, tracked.key()), gap).await?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Namespace, retention::ttl::margin::tests::margin};

    fn at(seconds: i64) -> Moment {
        Moment::from_millis(seconds * 1000)
    }

    /// The first check found nothing unexported before 100, under a TTL of 30 seconds.
    fn loss(was_seen: bool, now: i64, exported_through: i64, oldest: Option<i64>) -> Option<(i64, i64, bool)> {
        loss_with(5, was_seen, now, exported_through, oldest)
            .map(|loss| (loss.range.from.millis() / 1000, loss.range.to.millis() / 1000, loss.is_certain))
    }

    fn loss_with(tied: u64, was_seen: bool, now: i64, exported_through: i64, oldest: Option<i64>) -> Option<Loss> {
        let before = TtlWatch {
            namespace: Namespace::new("a", "b"),
            collection_uuid: String::new(),
            unexported_from: at(100),
            was_seen,
            tied: 5,
            ttl_seconds: 30,
            exposed_from: None,
            is_unfollowed: false,
        };
        let (now, exported_through, oldest) = (at(now), at(exported_through), oldest.map(at));
        let mut margin = Margin { now, exported_through, oldest, ..margin(30, None, 0) };
        margin.tracked.leads.reconcile = Duration::from_secs(15);
        between(&before, &margin, tied)
    }

    #[test]
    fn a_waiting_document_that_expired_and_went_is_a_gap() {
        assert_eq!(loss(true, 150, 90, Some(110)), Some((100, 110, true)));
        assert_eq!(loss(true, 150, 90, None), Some((100, 120, true)));
    }

    #[test]
    fn nothing_is_lost_while_the_monitor_or_the_horizon_is_short_of_it() {
        assert_eq!(loss(true, 150, 90, Some(100)), None);
        assert_eq!(loss(true, 129, 90, None), None);
        assert_eq!(loss(true, 150, 135, Some(121)), None);
    }

    #[test]
    fn documents_that_share_the_time_of_the_oldest_one_left_are_in_the_gap() {
        assert!(loss_with(5, true, 150, 90, Some(110)).unwrap().range.contains(at(110)));
        assert!(loss_with(4, true, 150, 90, Some(100)).unwrap().range.contains(at(100)));
        assert_eq!(loss_with(4, true, 129, 90, Some(100)), None);
    }

    #[test]
    fn an_absence_longer_than_the_ttl_is_a_possible_gap() {
        assert_eq!(loss(false, 129, 90, None), None);
        assert_eq!(loss(false, 135, 90, None), Some((100, 105, false)));
        assert_eq!(loss(false, 200, 90, None), Some((100, 170, false)));
    }
}
