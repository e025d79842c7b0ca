//! `[[waive]]`: a finding that someone has accepted, for a reason and for a time.

use std::time::Duration;

use toml::{Spanned, Value};

use super::{
    code::Code,
    config::Config,
    error::{Checked, SourceFile, clipped},
    load::{file, validate_policy},
};
use crate::model::{Moment, Namespace, Pattern};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug)]
pub struct Waiver {
    pub code: Code,
    /// Empty for findings about the server as a whole.
    pub collections: Vec<Pattern>,
    pub reason: String,
    /// The first moment at which it no longer holds.
    pub until: Moment,
}

impl Waiver {
    pub fn covers(&self, code: Code, namespace: Option<&Namespace>) -> bool {
        let is_listed = |namespace| self.collections.iter().any(|pattern| pattern.matches(namespace));
        code == self.code && namespace.map_or(self.collections.is_empty(), is_listed)
    }
}

pub(super) fn validate(source: &SourceFile, written: &file::WaiveTable, config: &Config) -> Checked<Waiver> {
    let code = code(source, &written.code)?;
    let collections = written.collections.as_ref().map(|list| validate_policy::patterns(source, list, config));
    if collections.is_none()
        && ![Code::MonitorDisabled, Code::MonitorStalled, Code::Unreadable, Code::PolicyUnmatched].contains(&code)
    {
        let fix = "add collections = [\"shop.orders\"], or [\"*.*\"] for all";
        return Err(source.error(written.code.span(), "this waiver names no `collections`", fix));
    }
    let reason = written.reason.get_ref().trim().to_owned();
    if reason.is_empty() {
        return Err(source.error(written.reason.span(), "`reason` is empty", "say why the finding is accepted"));
    }
    Ok(Waiver {
        code,
        collections: collections.transpose()?.unwrap_or_default(),
        reason,
        until: until(source, &written.until)?,
    })
}

fn code(source: &SourceFile, written: &Spanned<String>) -> Checked<Code> {
    let text = clipped(written.get_ref().trim()).to_lowercase().replace('_', "-");
    Code::ALL.iter().copied().find(|code| code.name() == text).ok_or_else(|| {
        let nearest = Code::ALL.iter().map(|code| code.name()).min_by_key(|name| strsim::osa_distance(name, &text));
        let fix = format!("write it as the audit prints it, such as \"{}\"", nearest.unwrap_or_default());
        source.error(written.span(), "`code` is not the code of a finding", &fix)
    })
}

/// A bare date includes that day, in UTC.
fn until(source: &SourceFile, written: &Spanned<Value>) -> Checked<Moment> {
    let text = match written.get_ref() {
        Value::String(text) => text.trim().to_owned(),
        Value::Datetime(date) => date.to_string(),
        _ => String::new(),
    };
    let (at, _) = Moment::parse_iso(&text)
        .ok_or_else(|| source.error(written.span(), "`until` is not a date", "write it as 2027-01-31"))?;
    Ok(if text.contains(':') { at } else { at + DAY })
}
