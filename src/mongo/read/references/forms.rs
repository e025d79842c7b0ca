//! The forms that a look-up for some keys can find, and queries for the values that have any other.

use std::collections::BTreeSet;

use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};
use itertools::Itertools;

use super::spelling::{ID_NAMES, spellings, wrapped_key};
use crate::model::type_name;

pub(super) const KEY_TYPES: [&str; 8] =
    ["number", "string", "object", "binData", "objectId", "bool", "date", "timestamp"];
/// Text, binary, subdocuments and arrays have rules of their own, and a symbol compares as text.
const PLAIN_TYPES: &str =
    "number objectId bool date timestamp regex minKey maxKey dbPointer javascript javascriptWithScope";
const UUID_BYTES: usize = 16;

/// The names and types of a subdocument's fields, in order.
pub(super) type KeyShape = Vec<(String, String)>;

/// The name for `$type`, under which all values that can equal each other fall.
pub(super) fn family(type_name: &str) -> &str {
    if ["int", "long", "double", "decimal"].contains(&type_name) { "number" } else { type_name }
}

pub(super) fn family_of(value: &Bson) -> &'static str {
    family(type_name(value.element_type()))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Forms {
    /// The types of the keys themselves.
    pub own: BTreeSet<&'static str>,
    spelt: BTreeSet<&'static str>,
    /// Regular expressions for the text that spells a key of another type.
    texts: BTreeSet<String>,
    /// Lengths and subtypes, which is how binary values sort.
    binaries: BTreeSet<(usize, u8)>,
    has_opaque_binary: bool,
    shapes: BTreeSet<KeyShape>,
}

impl Forms {
    pub fn add(&mut self, key: &Bson) {
        self.own.insert(family_of(key));
        let hex = |groups: &[usize]| {
            ["0-9a-f", "0-9A-F"].map(|digits| groups.iter().map(|length| format!("[{digits}]{{{length}}}")).join("-"))
        };
        match key {
            Bson::ObjectId(_) => self.texts.extend(hex(&[24])),
            Bson::Binary(Binary { bytes, subtype }) => {
                let is_uuid = bytes.len() == UUID_BYTES;
                self.texts.extend(hex(&[2 * bytes.len()]));
                self.texts.extend(hex(&[8, 4, 4, 4, 12]).into_iter().filter(|_| is_uuid));
                self.has_opaque_binary |= !is_uuid || u8::from(*subtype) > u8::from(BinarySubtype::Uuid);
            }
            Bson::Document(fields) => wrapped_key(fields).into_iter().for_each(|inner| self.add(inner)),
            _ if family_of(key) == "number" => self.texts.extend([r"(0|-?[1-9][0-9]*)(\.0)?".to_owned()]),
            _ => {}
        }
        for spelling in spellings(key) {
            self.spelt.insert(family_of(&spelling));
            match spelling {
                Bson::Binary(binary) => self.binaries.extend([(binary.bytes.len(), binary.subtype.into())]),
                Bson::Document(fields) => {
                    let shape = fields.iter().map(|(name, value)| (name.clone(), family_of(value).to_owned()));
                    self.shapes.insert(shape.collect());
                }
                _ => {}
            }
        }
    }

    /// Conditions on one field, each with a name for what it finds. Only that for text reads sound index entries.
    pub fn strays(&self) -> Vec<(String, Document)> {
        let types = PLAIN_TYPES.split(' ').filter(|name| !self.spelt.contains(*name));
        let mut strays: Vec<_> =
            types.map(|name| (format!("a value of type {name}"), doc! { "$type": name })).collect();
        if !self.own.contains("string") {
            strays.push(("text in an unknown form".into(), self.unknown_text()));
        }
        let bound =
            |&(length, subtype): &(usize, u8), byte| Binary { subtype: subtype.into(), bytes: vec![byte; length] };
        let binaries = match self.binaries.first().zip(self.binaries.last()) {
            _ if self.has_opaque_binary => Vec::new(),
            Some((first, last)) => vec![doc! { "$lt": bound(first, 0) }, doc! { "$gt": bound(last, u8::MAX) }],
            None => vec![doc! { "$type": "binData" }],
        };
        strays.extend(binaries.into_iter().map(|condition| ("binary data in an unknown form".into(), condition)));
        strays
    }

    /// The condition for text that spells no key of another type. Empty text stands for "none".
    pub fn unknown_text(&self) -> Document {
        let known: String = self.texts.iter().map(|text| format!("|{text}")).collect();
        doc! { "$regex": format!(r"^(?!(?:{known})\z)") }
    }

    /// Whether some keys are text and some are other plain values, so that a text may stand for either.
    pub fn is_partly_text(&self) -> bool {
        self.own.contains("string") && self.own.iter().any(|name| !["string", "object"].contains(name))
    }

    pub fn is_key(&self, shape: &KeyShape) -> bool {
        self.shapes.contains(shape)
    }

    /// Whether it is like a DBRef, with no depths in which the key might lie instead. Such a key must be a plain value.
    pub fn is_wrapper(&self, shape: &KeyShape) -> bool {
        !self.own.contains("object")
            && shape.iter().any(|(name, _)| ID_NAMES.contains(&name.as_str()))
            && shape.iter().all(|(_, kind)| kind != "object" && kind != "array")
    }
}
