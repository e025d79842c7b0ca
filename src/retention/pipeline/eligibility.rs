//! The one place that decides, by time, whether a pass takes a document. The filter and holds are the server's to
//! check, in the query and again at the delete.

use crate::model::{Dates, TimeRange};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Export,
    Delete,
    Quarantine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eligibility {
    Take,
    /// It belongs to another pass.
    OutOfRange,
    /// One of its dates is past the cutoff, but another is not, or cannot be read.
    PartlyYoung,
    Undated,
}

/// `range` ends at the cutoff. Export goes by the earliest date, as TTL does; deletion waits for the latest.
pub fn judge(dates: Option<Dates>, range: TimeRange, purpose: Purpose) -> Eligibility {
    match dates {
        None if purpose == Purpose::Quarantine => Eligibility::Take,
        None => Eligibility::Undated,
        Some(_) if purpose == Purpose::Quarantine => Eligibility::OutOfRange,
        Some(dates) if !range.contains(dates.earliest) => Eligibility::OutOfRange,
        Some(dates) if purpose == Purpose::Delete && dates.latest >= range.to => Eligibility::PartlyYoung,
        Some(_) => Eligibility::Take,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Moment;

    #[test]
    fn deletion_needs_every_date_before_the_cutoff() {
        let at = Moment::from_millis;
        let verdict = |earliest, latest, purpose| {
            judge(
                Some(Dates { earliest: at(earliest), latest: at(latest), is_single: false }),
                TimeRange::before(at(10)),
                purpose,
            )
        };
        assert_eq!(verdict(1, 9, Purpose::Delete), Eligibility::Take);
        assert_eq!(verdict(1, 10, Purpose::Delete), Eligibility::PartlyYoung);
        assert_eq!(verdict(1, 10, Purpose::Export), Eligibility::Take);
        assert_eq!(verdict(10, 10, Purpose::Export), Eligibility::OutOfRange);
        assert_eq!(judge(None, TimeRange::ALL, Purpose::Delete), Eligibility::Undated);
    }
}
