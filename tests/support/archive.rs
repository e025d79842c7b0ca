//! Reads an archive folder by its documented format, with none of the product's code.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use bson::RawDocumentBuf;

const DATA_SUFFIX: &str = ".bson.zst";

pub struct Archive {
    root: PathBuf,
}

impl Archive {
    /// The archive's root, or any folder below it.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Every file, bookkeeping included, in the order of their paths.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut pending = vec![self.root.clone()];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.is_file() {
                files.push(path);
            }
        }
        files.sort();
        files
    }

    /// Data files that have a manifest. One without is an unfinished batch and proves nothing.
    pub fn data_files(&self) -> Vec<PathBuf> {
        let mut files = self.files();
        files.retain(|path| path.to_string_lossy().ends_with(DATA_SUFFIX) && Self::manifest_path(path).exists());
        files
    }

    /// Every copy of every document in finished batches.
    pub fn documents(&self) -> Vec<RawDocumentBuf> {
        self.data_files().iter().flat_map(|path| Self::read(path)).collect()
    }

    pub fn read(data_file: &Path) -> Vec<RawDocumentBuf> {
        split_documents(&zstd::decode_all(File::open(data_file).unwrap()).unwrap())
    }

    pub fn manifest_path(data_file: &Path) -> PathBuf {
        let name = data_file.file_name().unwrap().to_str().unwrap();
        data_file.with_file_name(format!("_{}.json", name.split('.').next().unwrap()))
    }

    pub fn manifest(data_file: &Path) -> serde_json::Value {
        serde_json::from_slice(&fs::read(Self::manifest_path(data_file)).unwrap()).unwrap()
    }

    /// Flips the bits of the file's middle byte.
    pub fn damage(file: &Path) {
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xff;
        fs::write(file, bytes).unwrap();
    }
}

/// Splits concatenated BSON.
pub fn split_documents(mut bytes: &[u8]) -> Vec<RawDocumentBuf> {
    let mut documents = Vec::new();
    while !bytes.is_empty() {
        let length = u32::from_le_bytes(*bytes.first_chunk().unwrap());
        let (document, rest) = bytes.split_at(length as usize);
        documents.push(RawDocumentBuf::from_bytes(document.to_vec()).unwrap());
        bytes = rest;
    }
    documents
}
