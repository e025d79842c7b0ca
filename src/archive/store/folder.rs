//! The files of a folder archive. Each is written whole or not at all, is on disk on return, and is closed to other users.
//!
//! `object_store` takes the umask's mode and the writer's owner. Changing them after its write would leave a moment, or
//! after a crash for good, in which a file is open to all or closed to the service.

use std::{
    fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;
const GROUP_WRITES: u32 = 0o020;
const ACCESS: u32 = 0o777;
const SET_GROUP: u32 = 0o2000;
const ROOT_USER: u32 = 0;
/// With a number after it, it marks a write in progress. None of our names has one.
const TEMPORARY_MARK: char = '#';

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfPresent {
    Keep,
    Replace,
}

/// With its size. `None` if there is no such file.
pub(super) fn open(path: &Path) -> io::Result<Option<(File, u64)>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let metadata = file.metadata()?;
    Ok((!metadata.is_dir()).then_some((file, metadata.len())))
}

/// The names in `folder`, each with whether it is a folder. It fails for one that it cannot inspect, which would
/// otherwise pass for absent.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(String, bool)>> {
    let listed = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => return Ok(Vec::new()),
        listed => listed?,
    };
    let mut names = Vec::new();
    for entry in listed {
        let entry = entry?;
        let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.contains(TEMPORARY_MARK)) else {
            continue;
        };
        let is_folder = match entry.file_type() {
            Ok(kind) if kind.is_symlink() => fs::metadata(entry.path()).map(|target| target.is_dir()),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            kind => kind.map(|kind| kind.is_dir()),
        };
        let is_folder = is_folder.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        names.push((name, is_folder));
    }
    names.sort();
    Ok(names)
}

/// Whether the file was written. `root` itself is never created, since it may be a mount point.
pub(super) fn write(root: &Path, name: &Path, bytes: &[u8], if_present: IfPresent) -> io::Result<bool> {
    let (path, model) = (root.join(name), fs::metadata(root)?);
    let folder = create_folders(root, name.parent().unwrap_or(Path::new("")), &model)?;
    let (mut file, temporary) = create_temporary(&path)?;
    let published = hand_over(&file, FILE_MODE, &model).and_then(|()| {
        file.write_all(bytes)?;
        file.sync_all()?;
        // Some mounted stores upload a file only when it is closed.
        drop(file);
        match if_present {
            IfPresent::Keep => fs::hard_link(&temporary, &path),
            IfPresent::Replace => fs::rename(&temporary, &path),
        }
    });
    // After a rename, the temporary name may already be another writer's.
    if published.is_err() || if_present == IfPresent::Keep {
        let _ = fs::remove_file(&temporary);
    }
    match published {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && if_present == IfPresent::Keep => Ok(false),
        published => published.and_then(|()| sync(&folder)).map(|()| true),
    }
}

/// Removes a file, with what a killed write left of it. Until its folder is synced, a power cut can bring it back.
pub(super) fn remove(path: &Path, sync: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let unless_absent = |done: io::Result<()>| match done {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        done => done,
    };
    unless_absent(fs::remove_file(temporary(path, 1)))?;
    unless_absent(fs::remove_file(path))?;
    // Also if the file was gone: whoever removed it may have been killed before this.
    unless_absent(path.parent().map_or(Ok(()), sync))
}

pub(super) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Returns the innermost.
fn create_folders(root: &Path, folders: &Path, model: &Metadata) -> io::Result<PathBuf> {
    // A service that may write only as a member of the group must be able to in the new folders too.
    let mode = FOLDER_MODE | model.mode() & GROUP_WRITES;
    let mut parent = root.to_owned();
    for name in folders {
        let folder = parent.join(name);
        match DirBuilder::new().mode(mode).create(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => {
                created?;
                // Root must not give away whatever a link that was swapped in leads to.
                let opened =
                    OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY).open(&folder)?;
                hand_over(&opened, mode, model).inspect_err(|_| drop(fs::remove_dir(&folder)))?;
                opened.sync_all()?;
                sync(&parent)?;
            }
        }
        parent = folder;
    }
    Ok(parent)
}

fn temporary(path: &Path, number: u64) -> PathBuf {
    let mut temporary = path.to_owned();
    temporary.as_mut_os_string().push(format!("{TEMPORARY_MARK}{number}"));
    temporary
}

fn create_temporary(path: &Path) -> io::Result<(File, PathBuf)> {
    let mut number = 1_u64;
    loop {
        let temporary = temporary(path, number);
        match OpenOptions::new().write(true).create_new(true).mode(FILE_MODE).open(&temporary) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return Ok((created?, temporary)),
        }
    }
}

/// Gives a new file or folder its mode, and the owner and group of the archive's root, as far as this user can.
fn hand_over(new: &File, mode: u32, model: &Metadata) -> io::Result<()> {
    let made = new.metadata()?;
    // A umask can only have taken from the mode. Some mounted stores have no modes, and refuse.
    if made.mode() & ACCESS != mode {
        let _ = new.set_permissions(Permissions::from_mode(mode | made.mode() & SET_GROUP));
    }
    if made.uid() == ROOT_USER && model.uid() != ROOT_USER {
        return fchown(new, Some(model.uid()), Some(model.gid())).map_err(|error| {
            io::Error::other(format!(
                "root cannot change its owner to the archive's owner ({error}), so run this as that user"
            ))
        });
    }
    // It is refused to a user outside that group, whose own group then stands.
    if made.gid() != model.gid() {
        let _ = fchown(new, None, Some(model.gid()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_counts_only_once_its_folder_is_synced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("batch");
        for file in [&path, &temporary(&path, 1)] {
            fs::write(file, "erased").unwrap();
        }
        // The second time, the file is gone already.
        for _ in 0..2 {
            let failing = |synced: &Path| {
                assert_eq!((synced, fs::read_dir(synced)?.count()), (folder.path(), 0));
                Err(ErrorKind::StorageFull.into())
            };
            assert_eq!(remove(&path, failing).unwrap_err().kind(), ErrorKind::StorageFull);
        }
        remove(&folder.path().join("absent/batch"), sync).unwrap();
    }
}
