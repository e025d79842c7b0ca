//! Evaluates a portable filter on raw documents, with MongoDB's meaning.

use std::cmp::Ordering;

use bson::{Bson, Document, RawArray, RawBson, RawBsonRef, RawDocument};

use super::{
    bson_order::{bracket, compare, is_nan},
    filter::{Filter, branches, operators},
    json::FilterError,
};
use crate::model::time_field::first_key;

#[derive(Clone, Debug)]
pub struct Matcher {
    pub filter: Filter,
    root: Node,
}

#[derive(Clone, Debug)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    /// Whether the path leads to a value.
    Exists(String, bool),
    /// The value at the path stands in one of these orders to one of these operands.
    Compare(String, &'static [Ordering], Vec<RawBson>),
}

/// What a path leads to. `None` is a missing field.
type PathValue<'a> = Option<RawBsonRef<'a>>;

/// Versions of MongoDB differ in what they take for null. No node negates another, so more nulls mean more matches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nulls {
    OnEveryVersion,
    /// Also `undefined`, as before 8.0, and a path that an array leads nowhere, as from 9.0.
    OnAnyVersion,
}

impl Matcher {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        Self::new(Filter::parse_portable(text)?)
    }

    pub fn new(filter: Filter) -> Result<Self, FilterError> {
        Ok(Self { root: compile(filter.query())?, filter })
    }

    pub fn of(query: Document) -> Result<Self, FilterError> {
        Self::new(Filter::portable(query)?)
    }

    /// Whether some document of a set may match. `may_have` says whether one may have any of these values at a path.
    pub fn may_match_among(&self, may_have: &dyn Fn(&str, &[RawBson]) -> bool) -> bool {
        self.root.may_match_among(may_have)
    }

    pub fn nothing() -> Self {
        Self { filter: Filter::nothing(), root: Node::Any(Vec::new()) }
    }

    /// Whether it matches on every version of MongoDB.
    pub fn matches(&self, document: &RawDocument) -> bool {
        self.root.matches(document, Nulls::OnEveryVersion, &|_| false)
    }

    /// Whether it matches on any version of MongoDB. A hold goes by this.
    pub fn may_match(&self, document: &RawDocument) -> bool {
        self.root.matches(document, Nulls::OnAnyVersion, &|_| false)
    }

    /// Whether it matches on some versions of MongoDB, and not on others.
    pub fn depends_on_version(&self, document: &RawDocument) -> bool {
        self.root.accepts_null() && self.may_match(document) && !self.matches(document)
    }

    /// Whether the answer on an archived copy is what the server's would have been.
    pub fn is_decidable(&self, copy: &CopyLimits<'_>) -> bool {
        let mut nodes = vec![&self.root];
        while let Some(node) = nodes.pop() {
            match node {
                Node::All(inner) | Node::Any(inner) => nodes.extend(inner),
                test if copy.lacks_the_field_of(test) || copy.is_collated && test.compares_text() => return false,
                _ => {}
            }
        }
        true
    }

    /// Whether the original of an archived copy is sure to have matched. No node negates another, so it is enough to
    /// take each test in doubt as false.
    pub fn surely_matches(&self, document: &RawDocument, copy: &CopyLimits<'_>) -> bool {
        // Text that is the same is equal under every collation.
        let is_range = |test: &Node| matches!(test, Node::Compare(_, accepted, _) if *accepted != [Ordering::Equal]);
        let is_in_doubt =
            |test: &Node| copy.lacks_the_field_of(test) || copy.is_collated && test.compares_text() && is_range(test);
        self.root.matches(document, Nulls::OnEveryVersion, &is_in_doubt)
    }
}

/// How an archived copy falls short of the document on the server.
pub struct CopyLimits<'a> {
    /// `None` is the whole document.
    pub archived_paths: Option<Vec<&'a str>>,
    pub is_collated: bool,
}

impl CopyLimits<'_> {
    pub fn holds_whole(&self, path: &str) -> bool {
        let is_inside =
            |field: &&str| path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.archived_paths.as_ref().is_none_or(|fields| fields.iter().any(is_inside))
    }

    fn lacks_the_field_of(&self, test: &Node) -> bool {
        matches!(test, Node::Compare(path, ..) | Node::Exists(path, _) if !self.holds_whole(path))
    }
}

fn compile(query: &Document) -> Result<Node, FilterError> {
    let mut nodes = Vec::new();
    for (path, condition) in query {
        let inner = || branches(condition).map(compile).collect::<Result<_, _>>();
        match (path.as_str(), operators(condition)) {
            ("$and", _) => nodes.push(Node::All(inner()?)),
            ("$or", _) => nodes.push(Node::Any(inner()?)),
            (_, None) => nodes.push(compile_test(path, "$eq", condition)?),
            (_, Some(tests)) => nodes.extend(
                tests.iter().map(|(name, operand)| compile_test(path, name, operand)).collect::<Result<Vec<_>, _>>()?,
            ),
        }
    }
    Ok(Node::All(nodes))
}

fn compile_test(path: &str, operator: &str, operand: &Bson) -> Result<Node, FilterError> {
    use Ordering::{Equal, Greater, Less};
    let path = path.to_owned();
    let accepted: &[Ordering] = match operator {
        "$exists" => return Ok(Node::Exists(path, !matches!(operand, Bson::Boolean(false) | Bson::Int32(0)))),
        "$eq" | "$in" => &[Equal],
        "$gt" => &[Greater],
        "$gte" => &[Greater, Equal],
        "$lt" => &[Less],
        "$lte" => &[Less, Equal],
        other => return Err(FilterError::Operator(other.to_owned())),
    };
    let listed = operand.as_array().filter(|_| operator == "$in").map_or(std::slice::from_ref(operand), Vec::as_slice);
    let operands = listed.iter().cloned().map(RawBson::try_from).collect::<Result<_, _>>();
    Ok(Node::Compare(path, accepted, operands.map_err(|error| FilterError::Json(error.to_string()))?))
}

impl Node {
    fn compares_text(&self) -> bool {
        let may_hold_text = |operand: &RawBson| {
            matches!(operand, RawBson::String(_) | RawBson::Symbol(_) | RawBson::Document(_) | RawBson::Array(_))
        };
        matches!(self, Self::Compare(.., operands) if operands.iter().any(may_hold_text))
    }

    fn may_match_among(&self, may_have: &dyn Fn(&str, &[RawBson]) -> bool) -> bool {
        match self {
            Self::All(nodes) => nodes.iter().all(|node| node.may_match_among(may_have)),
            Self::Any(nodes) => nodes.iter().any(|node| node.may_match_among(may_have)),
            Self::Compare(path, [Ordering::Equal], operands) if !self.accepts_null() => may_have(path, operands),
            _ => true,
        }
    }

    fn accepts_null(&self) -> bool {
        match self {
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().any(Self::accepts_null),
            Self::Exists(..) => false,
            Self::Compare(_, accepted, operands) => is_accepted(None, accepted, operands),
        }
    }

    fn matches(&self, document: &RawDocument, nulls: Nulls, is_in_doubt: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::All(nodes) => nodes.iter().all(|node| node.matches(document, nulls, is_in_doubt)),
            Self::Any(nodes) => nodes.iter().any(|node| node.matches(document, nulls, is_in_doubt)),
            test if is_in_doubt(test) => false,
            Self::Exists(path, wanted) => any_in_document(document, path, nulls, &|found| found.is_some()) == *wanted,
            Self::Compare(path, accepted, operands) => any_in_document(document, path, nulls, &|found| {
                let may_be_null = nulls == Nulls::OnAnyVersion && found == Some(RawBsonRef::Undefined);
                is_accepted(found, accepted, operands) || may_be_null && is_accepted(None, accepted, operands)
            }),
        }
    }
}

fn is_accepted(found: PathValue<'_>, accepted: &[Ordering], operands: &[RawBson]) -> bool {
    let mut orders = operands.iter().filter_map(|operand| order(found, operand.as_raw_bson_ref()));
    orders.any(|order| accepted.contains(&order))
}

/// `None` if the two cannot be compared.
fn order(found: PathValue<'_>, operand: RawBsonRef<'_>) -> Option<Ordering> {
    let value = found.unwrap_or(RawBsonRef::Null);
    let is_comparable = matches!(operand, RawBsonRef::MinKey | RawBsonRef::MaxKey)
        || (bracket(value) == bracket(operand) && is_nan(value) == is_nan(operand));
    is_comparable.then(|| compare(value, operand))
}

/// Visits each value that a comparison on `path` sees. One that cannot be decoded comes as `undefined`.
pub fn values_compared(document: &RawDocument, path: &str, visit: &dyn Fn(RawBsonRef<'_>)) {
    any_in_document(document, path, Nulls::OnEveryVersion, &|found| {
        found.into_iter().for_each(visit);
        false
    });
}

fn any_in_document(document: &RawDocument, path: &str, nulls: Nulls, test: &dyn Fn(PathValue<'_>) -> bool) -> bool {
    let (key, rest) = first_key(path);
    // A value that cannot be decoded is there, and equal to nothing.
    match (document.get(key).unwrap_or(Some(RawBsonRef::Undefined)), rest) {
        (whole @ Some(RawBsonRef::Array(array)), None) => items(array).any(|item| test(Some(item))) || test(whole),
        (found, None) => test(found),
        (Some(RawBsonRef::Document(inner)), Some(rest)) => any_in_document(inner, rest, nulls, test),
        (Some(RawBsonRef::Array(array)), Some(rest)) => any_in_array(array, rest, nulls, test),
        (_, Some(_)) => test(None),
    }
}

/// The next step of the path is tried as a field of each item, and as a position.
fn any_in_array(array: &RawArray, path: &str, nulls: Nulls, test: &dyn Fn(PathValue<'_>) -> bool) -> bool {
    let (key, rest) = first_key(path);
    let position = key.parse::<usize>().ok().filter(|position| position.to_string() == key);
    let has_dead_end = || match position.and_then(|position| items(array).nth(position)) {
        Some(item) => rest.is_some() && !matches!(item, RawBsonRef::Document(_) | RawBsonRef::Array(_)),
        None => array.is_empty() || items(array).any(|item| item.as_document().is_none()),
    };
    if nulls == Nulls::OnAnyVersion && test(None) && has_dead_end() {
        return true;
    }
    items(array).enumerate().any(|(index, item)| {
        let by_position = || match (item, rest) {
            (_, None) => test(Some(item)),
            (RawBsonRef::Document(inner), Some(rest)) => any_in_document(inner, rest, nulls, test),
            (RawBsonRef::Array(inner), Some(rest)) => any_in_array(inner, rest, nulls, test),
            _ => false,
        };
        item.as_document().is_some_and(|inner| any_in_document(inner, path, nulls, test))
            || (position == Some(index) && by_position())
    })
}

fn items(array: &RawArray) -> impl Iterator<Item = RawBsonRef<'_>> {
    let document = RawDocument::from_bytes(array.as_bytes());
    let elements = document.into_iter().flat_map(|array| array.iter_elements().map_while(Result::ok));
    elements.map(|element| element.value().unwrap_or(RawBsonRef::Undefined))
}
