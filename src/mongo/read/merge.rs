//! Puts the documents of several cursors, one for each format of a time field, into one order of time. It is pure.

use std::collections::VecDeque;

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf};

use crate::model::Moment;

pub(super) struct Merge {
    lanes: Vec<Lane>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<(Moment, RawDocumentBuf)>,
    has_ended: bool,
}

impl Merge {
    pub fn new(lanes: usize) -> Self {
        Self { lanes: (0..lanes).map(|_| Lane::default()).collect() }
    }

    /// A lane whose next document may come before all that are waiting.
    pub fn hungry(&self) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.waiting.is_empty() && !lane.has_ended)
    }

    pub fn feed(&mut self, lane: usize, place: Moment, document: &RawDocument) {
        self.lanes[lane].waiting.push_back((place, document.to_owned()));
    }

    pub fn end(&mut self, lane: usize) {
        self.lanes[lane].has_ended = true;
    }

    /// As many as can be placed now. None means that all have been, unless a lane is hungry.
    pub fn take(&mut self) -> RawArrayBuf {
        let mut taken = RawArrayBuf::new();
        while self.hungry().is_none() {
            let waiting = self.lanes.iter_mut().filter(|lane| !lane.waiting.is_empty());
            let Some((_, next)) =
                waiting.min_by_key(|lane| lane.waiting[0].0).and_then(|lane| lane.waiting.pop_front())
            else {
                break;
            };
            taken.push(next);
        }
        taken
    }
}
