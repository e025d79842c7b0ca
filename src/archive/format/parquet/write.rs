//! Writes a batch as one row group.

use std::sync::Arc;

use bson::RawDocument;
use parquet::{
    basic::{Compression, ZstdLevel},
    column::writer::{ColumnWriter, ColumnWriterImpl},
    data_type::{ByteArray, DataType},
    errors::Result,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties, WriterVersion},
        writer::SerializedFileWriter,
    },
};

use super::{
    MAPPING_VERSION, Misfits,
    mapping::{self, Cell},
    schema::{ColumnSource, schema, slots},
};
use crate::{
    archive::format::{BatchName, Record, Scheme, documents_in},
    policy::Column,
};

pub fn encode(columns: &[Column], name: &BatchName, scheme: &Scheme, records: &[Record]) -> Result<(Vec<u8>, Misfits)> {
    let rows = records.iter().flat_map(|record| documents_in(&record.bytes).map(move |document| (record, document)));
    let rows: Vec<(&Record, &RawDocument)> = rows.collect();
    let (slots, mut misfits) = (slots(columns), Misfits::new());
    let mut file = SerializedFileWriter::new(Vec::new(), schema(&slots)?, Arc::new(properties()))?;
    let mut group = file.next_row_group()?;
    for slot in &slots {
        let number = |number: u64| i64::try_from(number).map_or(Cell::Misfit, Cell::Integer);
        let cell = |(record, document): &(&Record, &RawDocument)| match slot.source {
            ColumnSource::IdText => mapping::id_text(document),
            ColumnSource::IdType => mapping::id_type(document),
            ColumnSource::Time if scheme.dated_by_parent => mapping::date(record.time.millis()),
            ColumnSource::Time => mapping::date(scheme.time_of(document).millis()),
            ColumnSource::Field(path) => mapping::field(document, path, slot.kind),
            ColumnSource::Identity => Cell::Bytes(record.identity.0.to_be_bytes().to_vec().into()),
            ColumnSource::Epoch => number(name.id.epoch),
            ColumnSource::Sequence => number(name.id.sequence),
            ColumnSource::Revision => number(name.revision),
            ColumnSource::Document => Cell::Bytes(record.bytes.slice_ref(document.as_bytes())),
        };
        let cells: Vec<Cell> = rows.iter().map(cell).collect();
        let count = cells.iter().filter(|cell| **cell == Cell::Misfit).count() as u64;
        misfits.extend((count > 0).then(|| (slot.name.to_owned(), count)));
        if let Some(mut column) = group.next_column()? {
            write_column(column.untyped(), cells)?;
            column.close()?;
        }
    }
    group.close()?;
    Ok((file.into_inner()?, misfits))
}

/// The reader relies on `_bson` being plain values in version 1 pages.
fn properties() -> WriterProperties {
    let version = KeyValue::new("retentiond.mapping_version".into(), MAPPING_VERSION.to_string());
    let mut properties = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_1_0)
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_key_value_metadata(Some(vec![version]));
    for name in ["_bson", "_identity"] {
        properties = properties.set_column_dictionary_enabled(name.into(), false);
        properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
    }
    properties.build()
}

fn write_column(writer: &mut ColumnWriter<'_>, cells: Vec<Cell>) -> Result<usize> {
    let integer = |cell| if let Cell::Integer(number) = cell { Some(number) } else { None };
    let bytes = |cell| if let Cell::Bytes(bytes) = cell { Some(ByteArray::from(bytes)) } else { None };
    match writer {
        ColumnWriter::BoolColumnWriter(writer) => {
            write_values(writer, cells, |cell| if let Cell::Bool(switch) = cell { Some(switch) } else { None })
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            write_values(writer, cells, |cell| if let Cell::Double(number) = cell { Some(number) } else { None })
        }
        ColumnWriter::Int32ColumnWriter(writer) => write_values(writer, cells, |cell| integer(cell)?.try_into().ok()),
        ColumnWriter::Int64ColumnWriter(writer) => write_values(writer, cells, integer),
        ColumnWriter::ByteArrayColumnWriter(writer) => write_values(writer, cells, bytes),
        ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
            write_values(writer, cells, |cell| bytes(cell).map(Into::into))
        }
        ColumnWriter::Int96ColumnWriter(_) | ColumnWriter::FloatColumnWriter(_) => {
            Err(parquet::errors::ParquetError::General("no column has this type".into()))
        }
    }
}

fn write_values<T: DataType>(
    writer: &mut ColumnWriterImpl<'_, T>,
    cells: Vec<Cell>,
    value: impl Fn(Cell) -> Option<T::T>,
) -> Result<usize> {
    let values: Vec<Option<T::T>> = cells.into_iter().map(value).collect();
    let levels: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
    let levels = (writer.get_descriptor().max_def_level() > 0).then_some(&levels[..]);
    writer.write_batch(&values.into_iter().flatten().collect::<Vec<_>>(), levels, None)
}
