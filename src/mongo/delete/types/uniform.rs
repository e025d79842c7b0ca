//! The check of types where each field has one type of number, and no symbol, in all the documents of a delete. An equal
//! document then has the same types unless it has another type in some field, which a `$jsonSchema` finds cheaply.

use bson::{Document, RawDocument, RawDocumentBuf, doc, raw::RawElement, spec::ElementType};

use super::outline::as_container;

const MOST_PLACES: usize = 200;
const MOST_LEVELS: usize = 16;

/// What the documents have in one field, or among the items of one array.
#[derive(Default)]
struct PlaceTypes<'a> {
    number: Option<&'static str>,
    has_text: bool,
    fields: Vec<(&'a str, usize)>,
    items: Option<usize>,
    /// The last document or subdocument that had this field.
    seen_in: usize,
}

struct TypeCensus<'a> {
    /// The first stands for the documents themselves.
    places: Vec<PlaceTypes<'a>>,
    documents_seen: usize,
}

/// `None` where that is not enough.
pub fn no_other_types(documents: &[RawDocumentBuf]) -> Option<Document> {
    let mut census = TypeCensus { places: vec![PlaceTypes::default()], documents_seen: 0 };
    documents.iter().try_for_each(|document| census.add_document(0, document, 0))?;
    Some(doc! { "$jsonSchema": census.schema(0) })
}

impl<'a> TypeCensus<'a> {
    fn add_document(&mut self, place: usize, document: &'a RawDocument, level: usize) -> Option<()> {
        self.documents_seen += 1;
        let serial = self.documents_seen;
        for (position, element) in document.iter_elements().enumerate() {
            let element = element.ok()?;
            let field = self.field(place, element.key().as_str(), position)?;
            // A schema sees only the first of two fields with one name.
            (std::mem::replace(&mut self.places[field].seen_in, serial) != serial).then_some(())?;
            self.add_value(field, &element, level + 1)?;
        }
        Some(())
    }

    fn add_value(&mut self, place: usize, value: &RawElement<'a>, level: usize) -> Option<()> {
        let mut add_number = |name| (*self.places[place].number.get_or_insert(name) == name).then_some(());
        match value.element_type() {
            _ if level > MOST_LEVELS => return None,
            // The type of a decimal or a zero does not say all.
            ElementType::Symbol | ElementType::Decimal128 => return None,
            ElementType::Double if value.value().ok()?.as_f64() == Some(0.0) => return None,
            ElementType::Double => add_number("double")?,
            ElementType::Int32 => add_number("int")?,
            ElementType::Int64 => add_number("long")?,
            ElementType::String => self.places[place].has_text = true,
            ElementType::EmbeddedDocument => self.add_document(place, value.value().ok()?.as_document()?, level)?,
            ElementType::Array => {
                let items = self.places[place].items.or_else(|| self.new_place())?;
                self.places[place].items = Some(items);
                for item in as_container(value).ok()??.iter_elements() {
                    self.add_value(items, &item.ok()?, level + 1)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `position` is where it is likely to be among its siblings.
    fn field(&mut self, parent: usize, name: &'a str, position: usize) -> Option<usize> {
        let fields = &self.places[parent].fields;
        if let Some((_, known)) = fields.get(position).into_iter().chain(fields).find(|(known, _)| *known == name) {
            return Some(*known);
        }
        // The server reads the name as a path, in which digits also name a place in an array.
        let is_plain = !name.starts_with('$') && !name.contains('.') && !name.bytes().all(|byte| byte.is_ascii_digit());
        let new = self.new_place().filter(|_| is_plain)?;
        self.places[parent].fields.push((name, new));
        Some(new)
    }

    fn new_place(&mut self) -> Option<usize> {
        self.places.push(PlaceTypes::default());
        Some(self.places.len() - 1).filter(|place| *place <= MOST_PLACES)
    }

    fn schema(&self, place: usize) -> Document {
        let PlaceTypes { number, has_text, fields, items, .. } = &self.places[place];
        let numbers =
            ["int", "long", "double", "decimal"].into_iter().filter(|one| number.is_some_and(|own| own != *one));
        let others: Vec<&str> = numbers.chain(has_text.then_some("symbol")).collect();
        let fields = fields.iter().map(|(name, place)| (name.to_string(), self.schema(*place)));
        let parts = [
            (
                "not",
                if others.is_empty() {
                    doc! {}
                } else {
                    doc! { "bsonType": others }
                },
            ),
            ("properties", fields.filter(|(_, one)| !one.is_empty()).map(|(name, one)| (name, one.into())).collect()),
            ("items", items.map(|place| self.schema(place)).unwrap_or_default()),
        ];
        parts
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
            .map(|(key, part)| (key.to_owned(), part.into()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use bson::{Bson, bson, rawdoc};

    use super::*;

    fn of(values: &[Bson]) -> Option<Document> {
        no_other_types(&values.iter().map(|value| doc! { "n": value }.try_into().unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn it_forbids_the_other_types_in_each_place() {
        let n = doc! {
            "not": { "bsonType": ["long", "double", "decimal", "symbol"] },
            "items": { "properties": { "a": { "not": { "bsonType": ["int", "long", "decimal"] } } } },
        };
        let values = [bson!(1), bson!("x"), bson!([{ "a": 0.5, "b": true }, null])];
        assert_eq!(of(&values), Some(doc! { "$jsonSchema": { "properties": { "n": n } } }));
    }

    #[test]
    fn it_leaves_to_the_outline_what_a_schema_cannot_tell() {
        let unclear = bson!([
            [1, 1.5], 0.0, Bson::Symbol("a".into()), Bson::Decimal128("1".parse().unwrap()),
            { "a.b": 1 }, { "$a": 1 }, { "0": 1 }, { "": 1 },
        ]);
        assert!(unclear.as_array().unwrap().chunks(1).all(|value| of(value).is_none()));
        assert_eq!(of(&[bson!(1), bson!(1_i64)]), None);
        assert_eq!(no_other_types(&[rawdoc! { "a": 1, "b": { "a": 1 }, "a": 1 }]), None);
    }
}
