//! The columns of a file, in order.

use std::sync::Arc;

use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as Physical},
    errors::Result,
    schema::types::{Type, TypePtr},
};

use crate::policy::{Column, ColumnType};

/// Where a column's values come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnSource<'a> {
    IdText,
    IdType,
    Time,
    Field(&'a str),
    Identity,
    Epoch,
    Sequence,
    Revision,
    Document,
}

pub struct Slot<'a> {
    pub name: &'a str,
    pub kind: ColumnType,
    pub source: ColumnSource<'a>,
}

/// `_bson` is the last.
pub fn slots(columns: &[Column]) -> Vec<Slot<'_>> {
    let slot = |name, kind, source| Slot { name, kind, source };
    let id = match columns.iter().find(|column| column.name == "_id") {
        Some(column) => slot("_id", column.kind, ColumnSource::Field("_id")),
        None => slot("_id", ColumnType::String, ColumnSource::IdText),
    };
    let id_type = slot("_id_type", ColumnType::String, ColumnSource::IdType);
    let mut slots = vec![id, id_type, slot("_time", ColumnType::Date, ColumnSource::Time)];
    let chosen = columns.iter().filter(|column| column.name != "_id");
    slots.extend(chosen.map(|column| slot(&column.name, column.kind, ColumnSource::Field(&column.field))));
    slots.extend([
        slot("_identity", ColumnType::Binary, ColumnSource::Identity),
        slot("_epoch", ColumnType::Int64, ColumnSource::Epoch),
        slot("_sequence", ColumnType::Int64, ColumnSource::Sequence),
        slot("_revision", ColumnType::Int64, ColumnSource::Revision),
        slot("_bson", ColumnType::Binary, ColumnSource::Document),
    ]);
    slots
}

pub fn schema(slots: &[Slot<'_>]) -> Result<TypePtr> {
    let fields = slots.iter().map(|slot| field(slot).map(Arc::new)).collect::<Result<_>>()?;
    Type::group_type_builder("document").with_fields(fields).build().map(Arc::new)
}

fn field(slot: &Slot<'_>) -> Result<Type> {
    let of = |physical| Type::primitive_type_builder(slot.name, physical);
    let field = match slot.kind {
        ColumnType::String | ColumnType::ObjectId | ColumnType::Json => {
            of(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String))
        }
        ColumnType::Binary => of(Physical::BYTE_ARRAY),
        ColumnType::Bool => of(Physical::BOOLEAN),
        ColumnType::Int32 => of(Physical::INT32),
        ColumnType::Int64 => of(Physical::INT64),
        ColumnType::Double => of(Physical::DOUBLE),
        ColumnType::Date => of(Physical::INT64).with_logical_type(Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
        ColumnType::Decimal { precision, scale } => of(Physical::FIXED_LEN_BYTE_ARRAY)
            .with_length(16)
            .with_precision(precision.into())
            .with_scale(scale.into())
            .with_logical_type(Some(LogicalType::decimal(scale.into(), precision.into()))),
    };
    let is_required = slot.source == ColumnSource::Document;
    field.with_repetition(if is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL }).build()
}
