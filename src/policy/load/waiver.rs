//! Validates one `[[waive]]`.

use std::time::Duration;

use toml::{Spanned, Value};

use super::{SourceFile, file, policy::patterns};
use crate::{
    model::Moment,
    policy::{Checked, Code, Config, Waiver, clipped},
};

const DAY: Duration = Duration::from_secs(86_400);

pub fn validate(source: &SourceFile, written: &file::WaiveTable, config: &Config) -> Checked<Waiver> {
    let code = code(source, &written.code)?;
    let collections = written.collections.as_ref().map(|list| patterns(source, list, config));
    let of_server = [Code::MonitorDisabled, Code::MonitorStalled, Code::Unreadable, Code::PolicyUnmatched];
    let lacks_collections = collections.is_none() && !of_server.contains(&code);
    let fix = "add collections = [\"shop.orders\"], or [\"*.*\"] for all";
    source.refuse_if(lacks_collections, written.code.span(), "this waiver names no `collections`", fix)?;
    let reason = written.reason.get_ref().trim().to_owned();
    source.refuse_if(
        reason.is_empty(),
        written.reason.span(),
        "`reason` is empty",
        "say why the finding is accepted",
    )?;
    let collections = collections.transpose()?.unwrap_or_default();
    Ok(Waiver { code, collections, reason, until: until(source, &written.until)? })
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
