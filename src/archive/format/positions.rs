//! Names copies by their place in the batch as it was exported. That is exact, and says nothing about a document.

use std::{collections::BTreeSet, ops::RangeInclusive};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Above the most measurements that a batch can hold.
const END: usize = 1 << 24;

/// Ascending runs with gaps between them, stored as `0,4-7`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Positions(Vec<RangeInclusive<usize>>);

impl Positions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What its size goes by.
    pub fn runs(&self) -> usize {
        self.0.len()
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }

    fn run_of(&self, position: usize) -> Option<&RangeInclusive<usize>> {
        self.0.get(self.0.partition_point(|run| *run.end() < position)).filter(|run| run.contains(&position))
    }

    pub(in crate::archive) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|run| self.run_of(*run.start()).is_some_and(|own| own.contains(run.end())))
    }

    pub(in crate::archive) fn union(&self, other: &Self) -> Self {
        Self::of_ascending(self.iter().chain(other.iter()).collect::<BTreeSet<_>>())
    }

    pub(in crate::archive) fn intersection(&self, other: &Self) -> Self {
        Self::of_ascending(self.iter().filter(|position| other.run_of(*position).is_some()))
    }

    /// The first places of the copies that are at `present` in a revision which lacks `self`.
    pub(in crate::archive) fn before_removal(&self, present: &BTreeSet<usize>) -> Self {
        let staying = (0..).filter(|position| self.run_of(*position).is_none());
        let paired = staying.zip(0..present.last().map_or(0, |last| last + 1));
        Self::of_ascending(paired.filter(|(_, now)| present.contains(now)).map(|(first, _)| first))
    }

    /// The reverse: where the copies that were first at `first` are in a revision which lacks `self`, if it has them.
    pub(in crate::archive) fn after_removal(&self, first: &Self) -> Vec<usize> {
        let end = first.0.last().map_or(0, |run| run.end() + 1);
        let staying = (0..end).filter(|position| self.run_of(*position).is_none()).enumerate();
        staying.filter(|(_, position)| first.run_of(*position).is_some()).map(|(now, _)| now).collect()
    }

    fn of_ascending(positions: impl IntoIterator<Item = usize>) -> Self {
        let mut runs: Vec<RangeInclusive<usize>> = Vec::new();
        for position in positions {
            match runs.last_mut() {
                Some(run) if run.end() + 1 == position => *run = *run.start()..=position,
                _ => runs.push(position..=position),
            }
        }
        Self(runs)
    }
}

impl From<Positions> for String {
    fn from(positions: Positions) -> Self {
        let text = |run: RangeInclusive<usize>| match run.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        positions.0.into_iter().map(text).join(",")
    }
}

impl TryFrom<String> for Positions {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let run = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|run| !run.is_empty() && *run.end() < END)
        };
        let runs: Option<Vec<RangeInclusive<usize>>> = text.split_terminator(',').map(run).collect();
        let runs = runs.filter(|runs| runs.is_sorted_by(|earlier, later| earlier.end() + 1 < *later.start()));
        runs.map(Self).ok_or("positions must be ascending runs, such as 0,4-7")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Positions, &'static str> {
        text.to_owned().try_into()
    }

    #[test]
    fn a_copy_keeps_its_position_through_any_revision() {
        let gone = parse("0,2-3").unwrap();
        let going = gone.before_removal(&[0, 2, 3].into());
        assert_eq!(String::from(going.clone()), "1,5-6");
        let both = gone.union(&going);
        assert_eq!(Ok(&both), parse("0-3,5-6").as_ref());
        assert!(both.covers(&gone) && !gone.covers(&going) && !both.covers(&parse("3-5").unwrap()));
        assert_eq!(both.intersection(&gone), gone);
        assert_eq!(gone.after_removal(&both), [0, 2, 3]);
    }

    #[test]
    fn only_ascending_runs_are_read() {
        for text in ["2,1", "1,2", "3-1", "x", "-1", "0-99999999999"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
