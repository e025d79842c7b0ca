//! Seeded property tests of the names of folders and files.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use rand::RngExt;

use super::{
    codec::Codec,
    layout::{BatchId, BatchName, collection_folder},
};
use crate::{
    model::{Moment, Namespace, TimeRange},
    policy::seeded::{for_cases, for_damaged, odd_name, pick},
};

#[test]
fn each_collection_has_a_folder_of_its_own_two_levels_down() {
    let mut owners = HashMap::new();
    for_cases(5000, |random| {
        let start = pick(random, &["", "", "", ".", "..", "%2E", "a"]).repeat(pick(random, &[1, 1, 66, 199]));
        let namespace = Namespace::new(&odd_name(random, 1), &(start + &odd_name(random, 2)));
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
    for_cases(3000, |random| {
        let [epoch, sequence, revision] = [(); 3].map(|()| random.random::<u64>() >> random.random_range(0..64_u32));
        let [from, to] =
            [(); 2].map(|()| Moment::from_millis(random.random::<i64>() >> random.random_range(0..64_u32)));
        let name = BatchName { id: BatchId { epoch, sequence }, revision, range: TimeRange { from, to } };
        let (manifest, data) = (name.manifest_file(), name.data_file(pick(random, &Codec::SUFFIXES)));
        assert_eq!(
            (BatchName::from_manifest_file(&manifest), BatchName::from_data_file(&manifest)),
            (Some(name), None)
        );
        assert_eq!((BatchName::from_data_file(&data), BatchName::from_manifest_file(&data)), (Some(name), None));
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
