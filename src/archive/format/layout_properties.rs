//! Property tests of the names of folders and files.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use proptest::{
    array::{uniform2, uniform3},
    sample::select,
};

use super::layout::{BatchId, BatchName, DATA_SUFFIXES, collection_folder};
use crate::model::{
    Moment, Namespace, TimeRange,
    generate::{any_magnitude, for_all, for_damaged, odd_name},
};

#[test]
fn each_collection_has_a_folder_of_its_own_two_levels_down() {
    let mut owners = HashMap::new();
    let start = (select(&["", "", "", ".", "..", "%2E", "a"]), select(&[1, 1, 66, 199]));
    for_all(5000, (odd_name(1), start, odd_name(2)), |(database, (start, times), end)| {
        let namespace = Namespace::new(&database, &(start.repeat(times) + &end));
        let folder = collection_folder(&namespace);
        let (database, collection) = folder.split_once('/').unwrap();
        for (part, name) in [(database, &namespace.database), (collection, &namespace.collection)] {
            assert!((1..=200).contains(&part.len()) && !part.starts_with('.'), "{folder}");
            assert!(part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.%+".contains(c)), "{folder}");
            assert!(part.contains('+') || percent_decode_str(part).decode_utf8().unwrap() == name.as_str(), "{folder}");
        }
        assert_eq!(*owners.entry(folder).or_insert_with(|| namespace.clone()), namespace);
    });
}

#[test]
fn every_batch_is_known_by_the_names_of_its_files() {
    let parts = (uniform3(any_magnitude()), uniform2(any_magnitude()), select(&DATA_SUFFIXES));
    for_all(3000, parts, |(numbers, times, suffix)| {
        let ([epoch, sequence, revision], [from, to]) =
            (numbers.map(i64::cast_unsigned), times.map(Moment::from_millis));
        let name = BatchName { id: BatchId { epoch, sequence }, revision, range: TimeRange { from, to } };
        let (manifest, data) = (name.manifest_file(), name.data_file(suffix));
        let read = |file: &str| (BatchName::from_manifest_file(file), BatchName::from_data_file(file));
        assert_eq!((read(&manifest), read(&data)), ((Some(name), None), (None, Some(name))));
        assert!(!name.partition().folder().contains('.'));
    });
}

#[test]
fn no_two_file_names_stand_for_one_manifest() {
    for_damaged(
        5000,
        &["_1767571200000-000001_0_-5_1767571200000.json", "_0000000000007-1234567_12_0_1.json"],
        |file| BatchName::from_manifest_file(file).inspect(|name| assert_eq!(name.manifest_file(), file)).is_some(),
    );
}
