//! Queries written as Extended JSON, checked without a server.

use std::fmt;

use bson::{Bson, Document, doc, spec::ElementType};

use super::{
    json::{FilterError, check_shape, parse_extended_json},
    mongosh::parse_value,
};

/// In the order of their numbers, from 1 to 19. The last three have other numbers, or none.
const TYPE_NAMES: &str = "double string object array binData undefined objectId bool date null regex dbPointer \
                          javascript symbol javascriptWithScope int timestamp long decimal minKey maxKey number";

/// A query whose answer depends on the document alone, so that it is the same each time it is asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(Document);

impl Filter {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        Self::new(parse_extended_json(text)?)
    }

    fn new(query: Bson) -> Result<Self, FilterError> {
        let Bson::Document(query) = query else { return Err(FilterError::NotAnObject) };
        check_query(&query)?;
        let filter = Self(query);
        // Holds and approvals are stored in this form, which is longer and deeper, and must load again.
        check_shape(&filter.canonical()).map(|()| filter)
    }

    pub(super) fn nothing() -> Self {
        Self(doc! { "_id": { "$in": [] } })
    }

    /// Accepts only what can also be evaluated on an archive, without a server. It may be in mongosh's notation.
    pub fn parse_portable(text: &str) -> Result<Self, FilterError> {
        Self::portable(parse_value(text)?)
    }

    pub fn portable(query: impl Into<Bson>) -> Result<Self, FilterError> {
        let filter = Self::new(query.into())?;
        check_portable(&filter.0).map(|()| filter)
    }

    /// Text that parses back to the same query, types included.
    pub fn canonical(&self) -> String {
        Bson::from(&self.0).into_canonical_extjson().to_string()
    }

    pub fn query(&self) -> &Document {
        &self.0
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Bson::from(&self.0).into_relaxed_extjson().fmt(f)
    }
}

/// The query that matches what all of `queries` match.
pub fn all_of(queries: impl IntoIterator<Item = Document>) -> Document {
    let mut queries: Vec<Document> = queries.into_iter().filter(|query| !query.is_empty()).collect();
    if queries.len() > 1 {
        doc! { "$and": queries }
    } else {
        queries.pop().unwrap_or_default()
    }
}

/// The name that `$type` gives.
pub fn type_name(kind: ElementType) -> &'static str {
    match kind {
        ElementType::MinKey => "minKey",
        ElementType::MaxKey => "maxKey",
        _ => TYPE_NAMES.split(' ').nth(kind as usize - 1).unwrap_or_default(),
    }
}

pub fn is_field_path(path: &str) -> bool {
    path.split('.').all(|part| !part.is_empty() && !part.contains('\0')) && !path.starts_with('$')
}

/// The operators of a condition such as `{"$gt": 1}`, or `None` for a plain value.
pub fn operators(condition: &Bson) -> Option<&Document> {
    let is_operator = |name: &String| name.starts_with('$') && !["$ref", "$id", "$db"].contains(&name.as_str());
    condition.as_document().filter(|document| document.keys().any(is_operator))
}

/// The queries in the list that `$and`, `$or` or `$nor` takes.
pub fn branches(list: &Bson) -> impl Iterator<Item = &Document> {
    list.as_array().into_iter().flatten().filter_map(Bson::as_document)
}

fn operand(operator: &str, needs: &'static str) -> FilterError {
    FilterError::Operand { operator: operator.to_owned(), needs }
}

fn check_query(query: &Document) -> Result<(), FilterError> {
    for (name, value) in query {
        match name.as_str() {
            "$and" | "$or" | "$nor" => {
                let wrong = || operand(name, "a list of one or more queries");
                for branch in value.as_array().filter(|branches| !branches.is_empty()).ok_or_else(wrong)? {
                    check_query(branch.as_document().ok_or_else(wrong)?)?;
                }
            }
            _ if name.starts_with('$') => return Err(FilterError::Operator(name.clone())),
            _ if !is_field_path(name) => return Err(FilterError::Path(name.clone())),
            _ => operators(value).map_or(Ok(()), check_operators)?,
        }
    }
    Ok(())
}

fn check_operators(condition: &Document) -> Result<(), FilterError> {
    let is_integer = |value: &Bson| matches!(value, Bson::Int32(_) | Bson::Int64(_));
    let is_type = |value: &Bson| is_integer(value) || TYPE_NAMES.split(' ').any(|name| value.as_str() == Some(name));
    let check_element = |query: &Document| check_query(query).or_else(|_| check_operators(query));
    for (name, value) in condition {
        let is_regex = matches!(value, Bson::RegularExpression(_));
        let (list, is_text) = (value.as_array(), value.as_str().is_some());
        let is_list_of = |is_item: &dyn Fn(&Bson) -> bool| list.is_some_and(|list| list.iter().all(is_item));
        let (is_valid, needs) = match name.as_str() {
            "$eq" => (true, ""),
            // MongoDB would compare with the operators as a document, which excludes nothing.
            "$ne" if operators(value).is_some() => (false, "a value; to negate operators, use $not or $nin"),
            "$ne" | "$gt" | "$gte" | "$lt" | "$lte" => (!is_regex, "a value, not a pattern"),
            "$in" | "$nin" | "$all" => (is_list_of(&|item| operators(item).is_none()), "a list of values"),
            "$exists" => (matches!(value, Bson::Boolean(_) | Bson::Int32(0 | 1)), "true or false"),
            "$type" => (is_type(value) || is_list_of(&is_type), "the name of a BSON type, such as \"string\""),
            "$size" => (is_integer(value), "a whole number"),
            "$mod" => (list.is_some_and(|list| list.len() == 2) && is_list_of(&is_integer), "[divisor, remainder]"),
            "$regex" => (is_regex || is_text, "a string"),
            "$options" => (is_text && condition.contains_key("$regex"), "a string, and $regex beside it"),
            "$not" => {
                let has_operators = operators(value).map(check_operators).transpose()?.is_some();
                (is_regex || has_operators, "operators, such as {\"$gt\": 1}")
            }
            "$elemMatch" => (value.as_document().map(check_element).transpose()?.is_some(), "a query"),
            _ => return Err(FilterError::Operator(name.clone())),
        };
        if !is_valid {
            return Err(operand(name, needs));
        }
    }
    Ok(())
}

fn check_portable(query: &Document) -> Result<(), FilterError> {
    let refuse = |name: &str| Err(FilterError::Operator(name.to_owned()));
    for (name, value) in query {
        let is_pattern = |value: &Bson| matches!(value, Bson::RegularExpression(_));
        match name.as_str() {
            "$and" | "$or" => branches(value).try_for_each(check_portable)?,
            "$in" if value.as_array().is_some_and(|list| list.iter().any(is_pattern)) => return refuse("$regex"),
            "$eq" | "$in" | "$gt" | "$gte" | "$lt" | "$lte" | "$exists" => {}
            _ if name.starts_with('$') => return refuse(name),
            _ if is_pattern(value) => return refuse("$regex"),
            _ => operators(value).map_or(Ok(()), check_portable)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extended_json_keeps_its_types() {
        let filter = Filter::parse(r#"{"at": {"$lt": {"$date": "2020-01-01T00:00:00Z"}}, "n": {"$numberLong": "1"}}"#);
        let expected = doc! { "at": { "$lt": bson::DateTime::from_millis(1_577_836_800_000) }, "n": 1_i64 };
        assert_eq!(filter.unwrap().query(), &expected);
    }

    #[test]
    fn bad_filters_name_their_cause() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(40), "}".repeat(40));
        for (text, cause) in [
            ("{status: 'closed'}", "double quotes"),
            ("[1]", "not a JSON object"),
            (r#"{"a": 1, "a": 2}"#, "appears twice"),
            (r#"{"$where": "true"}"#, "$where"),
            (r#"{"$or": [{"$expr": true}]}"#, "$expr"),
            (r#"{"a": {"$gtt": 1}}"#, "$gtt"),
            (r#"{"a": {"$in": 1}}"#, "list of values"),
            (r#"{"a": {"$exists": "false"}}"#, "true or false"),
            (r#"{"$or": []}"#, "one or more"),
            (r#"{"a..b": 1}"#, "field path"),
            (&deep, "deeper"),
        ] {
            let error = Filter::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
