//! Documents as rows for a spreadsheet.

use std::io;

use bson::{Bson, RawBsonRef, RawDocument};

use crate::model::{Moment, is_field_path, values_at};

pub struct CsvRows {
    /// Each with whether some document had it.
    fields: Vec<(String, bool)>,
}

pub fn field_name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|path| is_field_path(path)).ok_or("give names such as _id,total,customer.name")
}

/// A spreadsheet runs what starts with one of these, also after blanks and in the wide forms of East Asian text.
fn as_text(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

fn as_json(value: RawBsonRef<'_>) -> io::Result<serde_json::Value> {
    let unreadable = |_| io::Error::other("a value cannot be written as text; use --output bson");
    Ok(Bson::try_from(value).map_err(unreadable)?.into_relaxed_extjson())
}

fn cell(value: RawBsonRef<'_>) -> io::Result<String> {
    Ok(match value {
        RawBsonRef::Null | RawBsonRef::Undefined => String::new(),
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => as_text(text),
        RawBsonRef::Int32(number) => number.to_string(),
        RawBsonRef::Int64(number) => number.to_string(),
        RawBsonRef::Double(number) if number.is_finite() => number.to_string(),
        RawBsonRef::Decimal128(number) if !number.to_string().contains(['I', 'N']) => number.to_string(),
        RawBsonRef::ObjectId(id) => id.to_hex(),
        RawBsonRef::DateTime(date) => as_text(&Moment::from(date).to_string()),
        RawBsonRef::Binary(binary) if let Ok(uuid) = binary.to_binary().to_uuid() => uuid.to_string(),
        other => as_json(other)?.to_string(),
    })
}

fn line(cells: impl IntoIterator<Item = String>, out: &mut Vec<u8>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(cells)?;
    writer.flush()
}

/// What a dotted path leads to without entering an array.
fn value_at<'a>(document: &'a RawDocument, path: &str) -> io::Result<Option<RawBsonRef<'a>>> {
    let mut value = RawBsonRef::Document(document);
    for key in path.split('.') {
        let inner = match value {
            RawBsonRef::Document(inner) => inner.get(key),
            RawBsonRef::Array(items) if let Ok(position) = key.parse() => items.get(position),
            _ => Ok(None),
        };
        let Some(inner) = inner.map_err(|_| io::Error::other("a value cannot be read; use --output bson"))? else {
            return Ok(None);
        };
        value = inner;
    }
    Ok(Some(value))
}

impl CsvRows {
    pub fn new(fields: &[String]) -> Self {
        Self { fields: fields.iter().map(|path| (path.clone(), false)).collect() }
    }

    pub fn header(&self, out: &mut Vec<u8>) -> io::Result<()> {
        line(self.fields.iter().map(|(path, _)| as_text(path)), out)
    }

    /// A path through an array of documents gives the list of its values.
    pub fn row(&mut self, document: &RawDocument, out: &mut Vec<u8>) -> io::Result<()> {
        let mut cells = Vec::new();
        for (path, is_found) in &mut self.fields {
            let (single, mut several) = (value_at(document, path)?, Vec::new());
            values_at(document, path, &mut |value| several.extend(single.is_none().then(|| as_json(value))));
            *is_found |= single.is_some() || !several.is_empty();
            cells.push(match single {
                Some(value) => cell(value)?,
                None if several.is_empty() => String::new(),
                None => serde_json::Value::Array(several.into_iter().collect::<io::Result<_>>()?).to_string(),
            });
        }
        line(cells, out)
    }

    /// The fields that no document had.
    pub fn empty(&self) -> impl Iterator<Item = &String> {
        self.fields.iter().filter(|(_, is_found)| !is_found).map(|(path, _)| path)
    }
}
