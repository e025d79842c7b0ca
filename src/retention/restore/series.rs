//! Restores measurements. They have no key, so "already there" means that the target has as many equal ones.

use std::collections::{BTreeMap, HashMap};

use bson::{Document, RawDocument, RawDocumentBuf};
use itertools::Itertools;

use crate::{
    archive::Digest,
    model::{Moment, TimeField, TimeRange, all_of},
    mongo::{
        Mongo, MongoError,
        read::{Series, same_source},
    },
};

pub struct MeasurementCounts<'a> {
    mongo: &'a Mongo,
    series: Series,
    /// How often each measurement has come up in this restore, for as long as another batch may hold it too.
    met: BTreeMap<(Moment, Digest), u64>,
}

/// A time series does not keep the order of a measurement's fields.
fn unordered_digest(measurement: &RawDocument) -> Digest {
    let fields = measurement.iter().map_while(Result::ok).sorted_by_key(|(name, _)| name.as_str());
    Digest::of(fields.collect::<RawDocumentBuf>().as_bytes())
}

impl<'a> MeasurementCounts<'a> {
    pub fn new(mongo: &'a Mongo, series: Series) -> Self {
        Self { mongo, series, met: BTreeMap::new() }
    }

    /// The measurements of one batch that the target lacks. Batches must come in the order of their start.
    pub async fn absent<'b>(
        &mut self,
        batch_start: Moment,
        measurements: Vec<&'b RawDocument>,
    ) -> Result<Vec<&'b RawDocument>, MongoError> {
        self.met = self.met.split_off(&(batch_start, Digest::LOWEST));
        let field = TimeField::date(&self.series.time_field);
        let time = |measurement: &RawDocument| field.read(measurement).map_or(Moment::MIN, |dates| dates.earliest);
        let mut by_source: HashMap<String, (Document, Vec<&RawDocument>)> = HashMap::new();
        for measurement in measurements {
            let source = same_source(&self.series, measurement);
            by_source.entry(format!("{source:?}")).or_insert((source, Vec::new())).1.push(measurement);
        }
        let mut absent = Vec::new();
        for (source, measurements) in by_source.into_values() {
            let times = || measurements.iter().map(|measurement| time(measurement));
            let (first, last) = (times().min().unwrap_or(Moment::MAX), times().max().unwrap_or(Moment::MIN));
            let mut live: HashMap<Digest, u64> = HashMap::new();
            let query = all_of([source, field.within(TimeRange { from: first, to: last.next() })]);
            for measurement in self.mongo.measurements(&self.series, query).await? {
                *live.entry(unordered_digest(&measurement)).or_default() += 1;
            }
            for measurement in measurements {
                let digest = unordered_digest(measurement);
                let met = self.met.entry((time(measurement), digest)).or_default();
                *met += 1;
                if *met > live.get(&digest).copied().unwrap_or(0) {
                    absent.push(measurement);
                }
            }
        }
        Ok(absent)
    }
}
