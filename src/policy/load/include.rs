//! Finds the files that `include` names. The glob crate's own walk has no bound, since it follows links in circles,
//! and it panics on a file name that is not UTF-8.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_ENTRIES: usize = 20_000;
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Editors leave hidden lock and backup files beside the real ones.
const SKIP_HIDDEN: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Debug, thiserror::Error)]
pub enum IncludeError {
    #[error("`include` has a bad pattern: {}", .0.msg)]
    Pattern(#[from] glob::PatternError),
    #[error("`include` has a pattern that is longer than {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("`include` searches more than 20,000 files and folders")]
    TooWide,
    #[error("cannot list {}: {}", .0.display(), .1)]
    Unlisted(PathBuf, io::Error),
    #[error("the included file {0} does not exist")]
    Missing(String),
}

/// One search for all the patterns of a file, so that they share its limit.
#[derive(Default)]
pub struct IncludeSearch {
    entries: usize,
}

impl IncludeSearch {
    /// In the order of their names.
    pub fn files(&mut self, start: &Path, pattern: &str) -> Result<Vec<PathBuf>, IncludeError> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(IncludeError::TooLong);
        }
        self.count_entry()?;
        let mut found = vec![start.to_owned()];
        for part in Path::new(pattern) {
            match &*part.to_string_lossy() {
                "**" => self.add_subfolders(&mut found)?,
                glob if glob.contains(WILDCARDS) => {
                    let glob = Pattern::new(glob)?;
                    let inside = found.iter().map(|folder| self.matching(folder, &glob));
                    found = inside.collect::<Result<Vec<_>, _>>()?.concat();
                }
                _ => found.iter_mut().for_each(|path| path.push(part)),
            }
        }
        found.retain(|path| !fs::symlink_metadata(path).is_err_and(|error| is_absent(&error)));
        found.sort();
        if found.is_empty() && !pattern.contains(WILDCARDS) {
            return Err(IncludeError::Missing(pattern.to_owned()));
        }
        Ok(found)
    }

    fn add_subfolders(&mut self, folders: &mut Vec<PathBuf>) -> Result<(), IncludeError> {
        let (any, mut next) = (Pattern::new("*")?, 0);
        while let Some(folder) = folders.get(next) {
            let inside = self.matching(folder, &any)?;
            folders.extend(inside.into_iter().filter(|path| path.is_dir()));
            next += 1;
        }
        Ok(())
    }

    fn matching(&mut self, folder: &Path, glob: &Pattern) -> Result<Vec<PathBuf>, IncludeError> {
        let unlisted = |error| IncludeError::Unlisted(folder.to_owned(), error);
        // The folder of a bare file name is the empty path.
        let entries = match fs::read_dir(Path::new(".").join(folder)) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            entries => entries.map_err(unlisted)?,
        };
        let mut paths = Vec::new();
        for entry in entries {
            self.count_entry()?;
            let name = entry.map_err(unlisted)?.file_name();
            if glob.matches_with(&name.to_string_lossy(), SKIP_HIDDEN) {
                paths.push(folder.join(name));
            }
        }
        Ok(paths)
    }

    fn count_entry(&mut self) -> Result<(), IncludeError> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES { Err(IncludeError::TooWide) } else { Ok(()) }
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
