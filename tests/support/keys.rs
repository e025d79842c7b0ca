//! Keys from the real `age` and `openssl` tools, and a second archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Archive, Process, Scenario, installed};

/// The output of `age`, `age-keygen` or `openssl`.
#[track_caller]
pub fn key_tool(program: &str, folder: &Path, arguments: &[&str]) -> Vec<u8> {
    let mut command = Command::new(installed("keys", program));
    Process::run(command.args(arguments).current_dir(folder)).expect_success().stdout_bytes
}

impl Scenario {
    /// Writes an identity file beside the policy file, and gives its public key.
    pub fn age_key(&self, file: &str) -> String {
        key_tool("age-keygen", self.folder(), &["-o", file]);
        String::from_utf8(key_tool("age-keygen", self.folder(), &["-y", file])).unwrap().trim().to_owned()
    }

    /// Writes a signing key beside the policy file, and gives the path of its public key.
    pub fn signing_key(&self, file: &str) -> String {
        let public = self.file(&format!("{file}.pub"));
        key_tool("openssl", self.folder(), &["genpkey", "-algorithm", "ed25519", "-out", file]);
        key_tool("openssl", self.folder(), &["pkey", "-in", file, "-pubout", "-out", &public]);
        public
    }

    pub fn file(&self, name: &str) -> String {
        self.folder().join(name).display().to_string()
    }

    /// Gives the folder `cold` of the next policy file these keys, and no others.
    pub fn set_archive_keys(&mut self, keys: &str) {
        self.archive_settings = format!("url = {:?}\n{keys}", self.archive().root());
    }

    /// The folder `warm`, and its table for a policy file.
    pub fn second_archive(&self, keys: &str) -> (Archive, String) {
        let folder: PathBuf = self.folder().join("warm");
        fs::create_dir_all(&folder).unwrap();
        (Archive::at(&folder), format!("[archives.warm]\nurl = {folder:?}\n{keys}\n"))
    }
}

impl Archive {
    /// The files whose bytes, or whose decompressed bytes, have `text`.
    pub fn files_with(&self, text: &str) -> Vec<PathBuf> {
        let has = |bytes: &[u8]| bytes.windows(text.len()).any(|part| part == text.as_bytes());
        let shows = |bytes: Vec<u8>| has(&bytes) || zstd::decode_all(&bytes[..]).is_ok_and(|plain| has(&plain));
        self.files().into_iter().filter(|file| shows(fs::read(file).unwrap())).collect()
    }

    pub fn files_ending(&self, suffix: &str) -> Vec<PathBuf> {
        self.files().into_iter().filter(|file| file.to_string_lossy().ends_with(suffix)).collect()
    }
}
