//! The times of a batch whose documents are dated by their parents.

use std::iter::repeat_n;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::model::Moment;

/// Runs of one time, in the order of the data file. As text, each is `MILLISECONDS*COUNT`, counted from the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ParentTimes(Vec<(u32, Moment)>);

impl ParentTimes {
    pub fn of(times: impl Iterator<Item = Moment>) -> Self {
        Self(times.dedup_with_count().map(|(count, time)| (count as u32, time)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(count, _)| u64::from(*count)).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Moment> {
        self.0.iter().flat_map(|(count, time)| repeat_n(*time, *count as usize))
    }
}

impl From<ParentTimes> for String {
    fn from(times: ParentTimes) -> Self {
        let mut last = 0;
        let run = |(count, time): &(u32, Moment)| {
            format!("{}*{count}", time.millis().wrapping_sub(std::mem::replace(&mut last, time.millis())))
        };
        times.0.iter().map(run).join(" ")
    }
}

impl TryFrom<String> for ParentTimes {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut last = 0_i64;
        let run = |run: &str| {
            let (step, count) = run.split_once('*')?;
            last = last.wrapping_add(step.parse().ok()?);
            Some((count.parse().ok()?, Moment::from_millis(last)))
        };
        text.split(' ').map(run).collect::<Option<_>>().map(Self).ok_or("`parent_times` is malformed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_times_come_back_from_their_text() {
        let times = [5, 5, 7, i64::MIN, i64::MAX - 1, 0].map(Moment::from_millis);
        let text = String::from(ParentTimes::of(times.into_iter()));
        assert!(text.starts_with("5*2 2*1 "), "{text}");
        assert_eq!(ParentTimes::try_from(text).unwrap().iter().collect_vec(), times);
        assert!(ParentTimes::try_from("5*-1".to_owned()).is_err());
    }
}
