//! A value's outline has its nesting, with a mark for the type of each number or text. Each function here has a twin that
//! makes the server work out the same.

use bson::{
    Bson, Decimal128, Document, RawBsonRef, RawDocument, bson, doc, error::Error, raw::RawElement, spec::ElementType,
};
use md5::{Digest, Md5};

/// Each level of an outline takes four of the 200 that a command may have. What lies deeper is flattened.
const NESTED_LEVELS: usize = 24;

pub enum Outline {
    /// An int.
    Null,
    /// True for a long or a symbol.
    Flag(bool),
    /// The hash of a decimal's text, or 0 for `-0.0`.
    Number(i64),
    Text(String),
    List(Vec<Outline>),
}

/// Why a document's types cannot be compared, so that it stays.
#[derive(Debug, thiserror::Error)]
pub enum TypeDoubt {
    #[error("a field's name is not UTF-8")]
    Unreadable(#[from] Error),
    #[error("it has two fields of one name, of which the server's comparison sees one")]
    RepeatedName,
}

pub fn require_distinct_names(document: &RawDocument) -> Result<(), TypeDoubt> {
    let mut names = Vec::new();
    for element in document.iter_elements() {
        names.push(element?.key().as_str());
    }
    names.sort_unstable();
    if names.windows(2).any(|pair| pair[0] == pair[1]) { Err(TypeDoubt::RepeatedName) } else { Ok(()) }
}

/// Raises `depth` to the deepest level that it meets.
pub fn outline(container: &RawDocument, level: usize, depth: &mut usize) -> Result<Outline, TypeDoubt> {
    *depth = level.max(*depth);
    let mut items = Vec::new();
    for element in container.iter_elements() {
        let element = element?;
        match as_container(&element)? {
            None => items.push(mark(&element)?),
            Some(inner) => match outline(inner, level + 1, depth)? {
                Outline::List(deeper) if level >= NESTED_LEVELS => items.extend(deeper),
                nested => items.push(nested),
            },
        }
    }
    Ok(Outline::List(items))
}

pub fn outline_on_server(container: &str, level: usize, depth: usize) -> Document {
    let (items, each) = if level == depth {
        (values_on_server(container), mark_on_server("$$this"))
    } else if level == NESTED_LEVELS {
        let opened = doc! { "$cond": [is_container_on_server("$$this"), values_on_server("$$this"), ["$$this"]] };
        let open_one_level = doc! { "$reduce": { "input": "$$value", "initialValue": [], "in": { "$concatArrays": ["$$value", opened] } } };
        let levels = doc! { "$range": [level as i32, depth as i32] };
        let flat = doc! { "input": levels, "initialValue": values_on_server(container), "in": open_one_level };
        (doc! { "$reduce": flat }, mark_on_server("$$this"))
    } else {
        let nested = outline_on_server("$$this", level + 1, depth);
        (
            values_on_server(container),
            doc! { "$cond": [is_container_on_server("$$this"), nested, mark_on_server("$$this")] },
        )
    };
    doc! { "$map": { "input": items, "in": each } }
}

pub fn as_container<'a>(element: &RawElement<'a>) -> Result<Option<&'a RawDocument>, TypeDoubt> {
    // Other values are not decoded, since a string need not be UTF-8.
    if !matches!(element.element_type(), ElementType::EmbeddedDocument | ElementType::Array) {
        return Ok(None);
    }
    match element.value()? {
        RawBsonRef::Array(array) => Ok(Some(RawDocument::from_bytes(array.as_bytes())?)),
        RawBsonRef::Document(document) => require_distinct_names(document).map(|()| Some(document)),
        _ => Ok(None),
    }
}

pub fn is_container_on_server(value: &str) -> Document {
    doc! { "$in": [{ "$type": value }, ["object", "array"]] }
}

fn values_on_server(container: &str) -> Document {
    let of_object = doc! { "$let": { "vars": { "fields": { "$objectToArray": container } }, "in": "$$fields.v" } };
    doc! { "$cond": [{ "$isArray": [container] }, container, of_object] }
}

pub fn mark(element: &RawElement<'_>) -> Result<Outline, Error> {
    Ok(match element.element_type() {
        ElementType::Int32 => Outline::Null,
        ElementType::Int64 | ElementType::Symbol => Outline::Flag(true),
        ElementType::Double | ElementType::Decimal128 => match element.value()? {
            RawBsonRef::Decimal128(number) => Outline::Number(Outline::Text(decimal_text(number)).hash()),
            RawBsonRef::Double(number) if number == 0.0 && number.is_sign_negative() => Outline::Number(0),
            _ => Outline::Flag(false),
        },
        _ => Outline::Flag(false),
    })
}

pub fn mark_on_server(value: &str) -> Document {
    let (is, text) = (|name: &str| doc! { "$eq": [{ "$type": value }, name] }, doc! { "$toString": value });
    let is_minus_zero = doc! { "$cond": [{ "$eq": [value, 0] }, { "$eq": [&text, "-0"] }, false] };
    let marks = [
        (is("int"), Bson::Null),
        (is("long"), Bson::Boolean(true)),
        (is("decimal"), bson!({ "$toHashedIndexKey": text })),
        (is_minus_zero, Bson::Int32(0)),
    ];
    let branches: Vec<Document> = marks.into_iter().map(|(case, then)| doc! { "case": case, "then": then }).collect();
    let of_number = doc! { "$switch": { "branches": branches, "default": false } };
    doc! { "$cond": [{ "$isNumber": value }, of_number, is("symbol")] }
}

/// The server has one name for every kind of NaN.
fn decimal_text(number: Decimal128) -> String {
    Some(number.to_string()).filter(|text| !text.contains("NaN")).unwrap_or_else(|| "NaN".into())
}

impl Outline {
    /// What `$toHashedIndexKey` gives. Hashed indexes store it, so no version can change it.
    pub fn hash(&self) -> i64 {
        const SEED: i32 = 0;
        let mut bytes = SEED.to_le_bytes().to_vec();
        self.write(None, &mut bytes);
        Md5::digest(bytes).first_chunk().map_or(0, |start| i64::from_le_bytes(*start))
    }

    fn write(&self, position: Option<usize>, bytes: &mut Vec<u8>) {
        let canonical_type: i32 = match self {
            Self::Null => 5,
            Self::Number(_) => 10,
            Self::Text(_) => 15,
            Self::List(_) => 25,
            Self::Flag(_) => 40,
        };
        bytes.extend(canonical_type.to_le_bytes());
        if let Some(position) = position {
            bytes.extend(position.to_string().bytes().chain([0]));
        }
        match self {
            Self::Null => {}
            Self::Flag(flag) => bytes.push((*flag).into()),
            Self::Number(number) => bytes.extend(number.to_le_bytes()),
            Self::Text(text) => {
                bytes.extend((text.len() as i32 + 1).to_le_bytes().into_iter().chain(text.bytes()).chain([0]));
            }
            Self::List(items) => {
                items.iter().enumerate().for_each(|(position, item)| item.write(Some(position), bytes));
                // The end of a list counts as a value of type 0.
                bytes.extend(0_i32.to_le_bytes());
            }
        }
    }
}
