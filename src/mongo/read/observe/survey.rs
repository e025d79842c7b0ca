//! Counts the documents of one time field by reading only the stretches of an index where trouble can lie.
//! In a healthy collection those stretches are empty, whatever its size.

use bson::{Bson, Document, doc};
use itertools::Itertools;

use super::{
    count::Count,
    probe::{Probe, ProbeTarget},
    route::Route,
    tally::{
        TallyPart::{self, Missing, Mistyped, Overdue, Placeholder, TooEarly, TooLate},
        TimeTally,
    },
    window::{ReadWindow, TimeSurvey},
};
use crate::{
    model::{Moment, Placeholders, TimeFormat, TimeFormats, TimeRange, all_of, may_name_position},
    mongo::{
        catalog::Kind,
        connect::{Mongo, MongoError, Version},
    },
    policy::AuditSettings,
};

/// Up to here, one scan costs less than several index queries.
const TINY_DOCUMENTS: u64 = 200;
const TINY_BYTES: u64 = 1 << 20;
const SCANNED_SERIES_BYTES: u64 = 16 << 20;
/// How much to scan of a collection that is too large to scan whole.
const SAMPLE_DOCUMENTS: u64 = 10_000;
/// How much of a backlog is read before the rest is only counted.
const GLANCE_DOCUMENTS: u64 = 1_000;

/// What can lie below the cutoff.
const OLD_PARTS: [TallyPart; 3] = [Overdue, TooEarly, Mistyped];

impl Mongo {
    pub async fn tally(
        &self,
        target: ProbeTarget<'_>,
        probe: &Probe,
        limits: &AuditSettings,
    ) -> Result<TimeTally, MongoError> {
        let mut survey = TimeSurvey { mongo: self, target, probe, limits, tally: <_>::default(), is_multikey: None };
        let is_tiny = target.storage.is_some_and(|storage| storage.live_bytes <= TINY_BYTES)
            && survey.holds_at_most(TINY_DOCUMENTS.min(limits.count_limit));
        // No range of an index holds all the strings that fail to parse.
        let prefers_scan = is_tiny || probe.time.formats.includes(TimeFormat::Iso8601) && survey.is_small();
        let is_own_field = target.collection.own_time_field() == Some(&probe.time.path);
        let (route, is_mixed) =
            (Route::best(target.indexes, &probe.time.path, &probe.scope), probe.time.formats.only().is_none());
        // With arrays, a range of the index has only one bound, and these need two.
        let needs_two_bounds = is_mixed || probe.time.formats.includes(TimeFormat::DotnetTicks);
        match &route {
            _ if probe.is_early_only => survey.early_only(route.as_ref(), is_own_field).await?,
            _ if is_own_field && target.collection.kind == Kind::TimeSeries => survey.time_series().await?,
            _ if prefers_scan => survey.scan().await?,
            _ if is_own_field && !is_mixed => survey.clustered().await?,
            None => survey.scan().await?,
            Some(_) if target.collection.kind == Kind::TimeSeries => survey.scan().await?,
            Some(route) if needs_two_bounds && survey.is_multikey(route).await? => survey.scan().await?,
            Some(route) if is_mixed => survey.mixed(route).await?,
            Some(route) => survey.indexed(route).await?,
        }
        survey.tally.mistyped.try_conversions(self, target, probe, limits.query_timeout).await;
        if !survey.tally.missing.examples.is_empty() && target.collection.kind != Kind::TimeSeries {
            survey.tally.other_time_paths = survey.other_time_paths().await?;
            survey.tally.is_unused = survey.is_unused(route.as_ref()).await?;
        }
        if target.collection.kind == Kind::Capped && !probe.is_early_only {
            survey.tally.next_dropped = survey.first_time().await?;
        }
        Ok(survey.tally)
    }
}

impl TimeSurvey<'_> {
    async fn indexed(&mut self, route: &Route) -> Result<(), MongoError> {
        let (probe, most) = (self.probe, self.limits.count_limit);
        let (path, format) = (&probe.time.path, self.format());
        let window = |condition: Document| through(route, path, condition, most);
        let needs_sort = route.is_descending || self.target.is_sharded;
        let do_arrays_matter = needs_sort || !probe.goes_by_latest;
        let is_multikey = do_arrays_matter && self.is_multikey(route).await?;
        // The oldest come first, unless arrays would make the server sort the whole backlog for that.
        let sort = (needs_sort && !is_multikey).then(|| doc! { path: 1 });
        let old = ReadWindow { sort, ..window(doc! { "$lt": self.stored(probe.cutoff) }) };
        let far = window(doc! { "$gte": self.stored(probe.horizon) });
        let mut backlog = old.clone();
        self.count_placeholders(window).await?;
        // Placeholders sort first, and enough of them would use up the limit. With arrays, a range has only one bound.
        if self.has_undated_placeholders() && !self.is_multikey(route).await? {
            self.count_among_placeholders(window).await?;
            let later = doc! { "$gte": self.stored(Placeholders::END), "$lt": self.stored(probe.cutoff) };
            backlog.bounds = window(later).bounds;
        }
        if probe.clear_before > Placeholders::END && !self.is_multikey(route).await? {
            backlog.bounds = window(doc! { "$gte": probe.clear_before, "$lt": probe.cutoff }).bounds;
        }
        match self.glance(route, &backlog).await? {
            Some((found, is_exact)) => self.tally.merge(found, &OLD_PARTS, is_exact),
            None => self.count(backlog, &OLD_PARTS).await?,
        }
        self.count_far_end(&old, far).await?;
        self.settle_ends(&old);

        self.count_other_types(route).await?;
        // An array of young dates lies in none of those stretches.
        self.tally.has_arrays |= is_multikey;
        if may_name_position(path) {
            let (first, _) = self.read(ReadWindow { most: 1, ..window(doc! { "$gte": format.least_value() }) }).await?;
            self.tally.is_at_position |= first.is_at_position;
        }
        Ok(())
    }

    pub(super) async fn count_other_types(&mut self, route: &Route) -> Result<(), MongoError> {
        let (probe, most) = (self.probe, self.limits.count_limit);
        let (path, formats) = (&probe.time.path, probe.time.formats);
        // `$not` with `$type` would scan the whole index; with a comparison it has bounds.
        let types = formats.iter().unique_by(|format| format.type_name());
        let others = types.map(|format| doc! { path: { "$not": { "$gte": format.least_value() } } });
        let bounds = all_of([route.answered.clone()].into_iter().chain(others));
        let undated = if route.holds_missing {
            ReadWindow { bounds, ..through(route, path, doc! {}, most) }
        } else {
            self.scan_window()
        };
        let (found, is_exact) = self.read(excluding(undated, &probe.not_undated)).await?;
        if is_exact || !route.holds_mistyped {
            self.tally.merge(found, &[Missing, Mistyped], is_exact);
        } else {
            // Absent values sort first, and enough of them would hide every mistyped one.
            self.tally.merge(found, &[Missing], false);
            self.count(through(route, path, doc! { "$type": other_types(formats) }, most), &[Mistyped]).await?;
        }
        self.tally.mistyped.group.size.exact &= !formats.includes(TimeFormat::Iso8601);
        Ok(())
    }

    /// It is asked only where that could be a mistake in the field's name.
    async fn is_unused(&self, route: Option<&Route>) -> Result<bool, MongoError> {
        let (time, tally) = (&self.probe.time, &self.tally);
        let Some(route) = route.filter(|_| time.is_date() && !tally.other_time_paths.is_empty()) else {
            return Ok(false);
        };
        let dated = through(route, &time.path, doc! { "$gte": Moment::MIN }, 0);
        Ok(tally.mistyped.group.is_empty() && self.window_size(&dated).await? == 0)
    }

    async fn early_only(&mut self, route: Option<&Route>, is_own_field: bool) -> Result<(), MongoError> {
        let probe = self.probe;
        let window = match route {
            _ if is_own_field => self.unhinted(doc! { "$gte": probe.floor, "$lt": probe.cutoff }),
            Some(route) => through(route, &probe.time.path, doc! { "$lt": probe.cutoff }, self.limits.count_limit),
            None => self.scan_window(),
        };
        self.count(window, &[Overdue, Placeholder]).await?;
        self.tally.is_sample = !self.tally.overdue.size.exact;
        Ok(())
    }

    async fn count_placeholders(&mut self, window: impl Fn(Document) -> ReadWindow) -> Result<(), MongoError> {
        if self.probe.placeholders == Placeholders::Real {
            return Ok(());
        }
        self.count(window(doc! { "$lt": self.stored(Placeholders::END) }), &[Placeholder]).await
    }

    /// Whether documents that are not overdue may lie below the cutoff for that reason.
    fn has_undated_placeholders(&self) -> bool {
        self.probe.goes_by_latest && self.tally.placeholder.size != Count::exactly(0)
    }

    /// Counts whatever else sorts before the last placeholder.
    async fn count_among_placeholders(&mut self, window: impl Fn(Document) -> ReadWindow) -> Result<(), MongoError> {
        let format = self.format();
        if format == TimeFormat::Date {
            let ranges = self.probe.placeholders.ranges();
            for (before, after) in ranges.iter().zip(ranges.iter().skip(1)) {
                self.count(window(doc! { "$gte": before.to, "$lt": after.from }), &OLD_PARTS).await?;
            }
            return Ok(());
        }
        self.count(window(doc! { "$lt": self.stored(Placeholders::END) }), &OLD_PARTS).await?;
        // The other formats hold no time that early.
        self.tally.overdue.size.exact |= format != TimeFormat::Iso8601;
        Ok(())
    }

    /// Where each key below the cutoff is one overdue document, a long backlog is counted by the server.
    /// `None` if the documents have to be read.
    async fn glance(&mut self, route: &Route, old: &ReadWindow) -> Result<Option<(TimeTally, bool)>, MongoError> {
        let probe = self.probe;
        let takes_all = old.residual.is_empty() && probe.not_overdue.is_empty() && probe.not_undated.is_empty();
        let is_plain = probe.time.is_date() && probe.floor == Moment::MIN;
        if !takes_all || !is_plain || old.most <= GLANCE_DOCUMENTS {
            return Ok(None);
        }
        let (mut found, is_exact) = self.read(ReadWindow { most: GLANCE_DOCUMENTS, ..old.clone() }).await?;
        if is_exact || found.is_cut_short {
            return Ok(Some((found, is_exact)));
        }
        if self.is_multikey(route).await? {
            return Ok(None);
        }
        match self.window_size(old).await {
            // The backlog has drained since the glance.
            Ok(size) if size <= GLANCE_DOCUMENTS => Ok(None),
            Ok(size) => {
                found.overdue.size.count = size.min(old.most);
                Ok(Some((found, size <= old.most)))
            }
            Err(error) if error.is_timeout() => Ok(Some((TimeTally { is_cut_short: true, ..found }, false))),
            Err(error) => Err(error),
        }
    }

    async fn is_multikey(&mut self, route: &Route) -> Result<bool, MongoError> {
        if let Some(known) = self.is_multikey {
            return Ok(known);
        }
        let (path, limit) = (&self.probe.time.path, self.limits.query_timeout);
        let answer = self.mongo.is_multikey(self.namespace(), &route.index, path, &route.answered, limit).await?;
        Ok(*self.is_multikey.insert(answer))
    }

    /// The two ends of the values that have the right type. Invalid numbers and strings gather there too.
    async fn read_ends(&mut self, old: ReadWindow, far: ReadWindow) -> Result<(), MongoError> {
        let path = &self.probe.time.path;
        self.count_placeholders(|condition| ReadWindow { bounds: doc! { path: condition }, ..old.clone() }).await?;
        self.count(old.clone(), &OLD_PARTS).await?;
        self.count_far_end(&old, far).await?;
        self.settle_ends(&old);
        Ok(())
    }

    async fn count_far_end(&mut self, old: &ReadWindow, far: ReadWindow) -> Result<(), MongoError> {
        // An array can have a value at each end, and its document counts once.
        let far = if self.tally.has_arrays { excluding(far, std::slice::from_ref(&old.bounds)) } else { far };
        self.count(far, &[TooLate, Mistyped]).await
    }

    /// Decides what the counts of both ends are worth, where one stopped at its limit.
    fn settle_ends(&mut self, old: &ReadWindow) {
        self.tally.is_sample =
            (!old.residual.is_empty() || self.has_undated_placeholders()) && !self.tally.overdue.size.exact;
        // Only an array mixes a date with something else, so a long backlog of plain dates hides nothing.
        if matches!(self.format(), TimeFormat::Date | TimeFormat::ObjectId)
            && !(self.probe.goes_by_latest && self.tally.has_arrays)
        {
            self.tally.mistyped.group.size.exact = true;
        }
        self.tally.too_early.size.exact |= self.tally.oldest.is_some() || self.probe.floor == Moment::MIN;
    }

    /// The collection is in `_id` order, so other types can lie only at its two ends.
    async fn clustered(&mut self) -> Result<(), MongoError> {
        let probe = self.probe;
        let old = self.unhinted(doc! { "$gte": self.format().least_value(), "$lt": self.stored(probe.cutoff) });
        self.read_ends(old, self.unhinted(doc! { "$gte": self.stored(probe.horizon) })).await?;
        let other_type = doc! { "_id": { "$not": { "$gte": self.format().least_value() } } };
        for direction in [1, -1] {
            let from_end = match self.target.is_sharded {
                true => ReadWindow { sort: Some(doc! { "_id": direction }), ..self.scan_window() },
                false => ReadWindow { hint: Some(doc! { "$natural": direction }.into()), ..self.scan_window() },
            };
            let (end, _) = self.read(ReadWindow { most: 1, residual: other_type.clone(), ..from_end.clone() }).await?;
            if !end.missing.is_empty() || !end.mistyped.group.is_empty() {
                let residual = all_of([probe.scope.clone(), other_type]);
                return self.count(ReadWindow { residual, ..from_end }, &[Missing, Mistyped]).await;
            }
        }
        self.tally.mistyped.group.size.exact &= self.format() != TimeFormat::Iso8601;
        Ok(())
    }

    /// The server refuses a measurement without a date, and turns a range of times into a range of buckets.
    async fn time_series(&mut self) -> Result<(), MongoError> {
        let Probe { cutoff, horizon, floor, .. } = *self.probe;
        self.read_ends(self.unhinted(doc! { "$lt": cutoff }), self.unhinted(doc! { "$gte": horizon })).await?;
        if self.target.version < Version(6, 0) && floor > Moment::MIN {
            // Bucket keys wrap around below 1970 there. A bound that wraps with them finds those dates, by a scan.
            self.tally.too_early = <_>::default();
            if self.target.storage.is_some_and(|storage| storage.live_bytes <= SCANNED_SERIES_BYTES) {
                self.count(self.unhinted(doc! { "$lt": Moment::from_millis(-1000) }), &[TooEarly]).await?;
            } else {
                self.tally.too_early.size.exact = false;
            }
        }
        Ok(())
    }

    async fn scan(&mut self) -> Result<(), MongoError> {
        self.count(self.scan_window(), &[Overdue, Missing, Mistyped, Placeholder, TooEarly, TooLate]).await?;
        self.tally.is_sample = !self.tally.overdue.size.exact;
        Ok(())
    }

    /// Adds `parts` of a window to the tally. Parts with different exceptions need a read each.
    pub(super) async fn count(&mut self, window: ReadWindow, parts: &[TallyPart]) -> Result<(), MongoError> {
        let probe = self.probe;
        let (overdue, others): (Vec<TallyPart>, Vec<TallyPart>) = parts.iter().partition(|part| **part == Overdue);
        let reads = if probe.not_overdue == probe.not_undated {
            vec![(parts.to_vec(), &probe.not_undated)]
        } else {
            vec![(overdue, &probe.not_overdue), (others, &probe.not_undated)]
        };
        for (parts, exceptions) in reads.into_iter().filter(|(parts, _)| !parts.is_empty()) {
            let (found, is_exact) = self.read(excluding(window.clone(), exceptions)).await?;
            self.tally.merge(found, &parts, is_exact);
        }
        Ok(())
    }

    fn scan_window(&self) -> ReadWindow {
        let most = self.limits.count_limit;
        let most = if self.is_small() { most } else { most.min(SAMPLE_DOCUMENTS) };
        ReadWindow { most, residual: self.probe.scope.clone(), ..ReadWindow::default() }
    }

    fn unhinted(&self, condition: Document) -> ReadWindow {
        let bounds = doc! { &self.probe.time.path: condition };
        ReadWindow { bounds, most: self.limits.count_limit, ..self.scan_window() }
    }

    /// A stored value above that of every earlier time.
    fn stored(&self, at: Moment) -> Bson {
        self.format().bounds(TimeRange::before(at)).1
    }

    /// Of a field that has only one.
    fn format(&self) -> TimeFormat {
        self.probe.time.formats.only().unwrap_or_default()
    }

    /// A collection of unknown size is given the chance to be counted whole.
    fn is_small(&self) -> bool {
        self.target.storage.is_none() || self.holds_at_most(self.limits.count_limit)
    }

    fn holds_at_most(&self, most: u64) -> bool {
        self.target.storage.and_then(|storage| storage.documents).is_some_and(|documents| documents <= most)
    }
}

pub(super) fn through(route: &Route, path: &str, condition: Document, most: u64) -> ReadWindow {
    let bounds = all_of([route.answered.clone(), doc! { path: condition }]);
    ReadWindow { bounds, hint: Some(route.index.clone().into()), sort: None, most, residual: route.residual.clone() }
}

fn excluding(window: ReadWindow, exceptions: &[Document]) -> ReadWindow {
    if exceptions.is_empty() {
        return window;
    }
    ReadWindow { residual: all_of([window.residual, doc! { "$nor": exceptions }]), ..window }
}

/// Without `array`, which has no bounds in an index.
fn other_types(formats: TimeFormats) -> Vec<&'static str> {
    let all =
        ["number", "string", "object", "binData", "objectId", "bool", "date", "timestamp", "regex", "minKey", "maxKey"];
    all.into_iter().filter(|name| formats.iter().all(|format| format.type_name() != *name)).collect()
}
