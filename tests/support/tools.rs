//! Finds the programs that `./dev setup` installs.

use std::env;
use std::path::PathBuf;

fn mongodb_version() -> String {
    env::var("RETENTIOND_TEST_MONGODB").unwrap_or_else(|_| "8.0".to_owned())
}

/// For behaviour that differs between server versions.
pub fn mongodb_at_least(major: u32, minor: u32) -> bool {
    let version: Vec<u32> =
        mongodb_version().split('.').map(|part| part.parse().expect("a version such as 8.0")).collect();
    version >= vec![major, minor]
}

/// Another version than the one under test if `./dev test --all` names some, or else that one.
pub fn other_mongodb_version() -> String {
    let (ours, all) = (mongodb_version(), env::var("RETENTIOND_TEST_MONGODB_ALL").unwrap_or_default());
    // The next in a ring, so that each version is restored into once, the oldest from the newest.
    let ring = all.split_whitespace().chain(all.split_whitespace());
    ring.skip_while(|version| *version != ours).nth(1).unwrap_or(&ours).to_owned()
}

/// `mongod` or `mongos`, of the version under test.
pub fn server_program(name: &str) -> PathBuf {
    installed(&format!("mongodb-{}", mongodb_version()), name)
}

/// `bsondump`, `mongorestore` and the like.
pub fn mongo_tool(name: &str) -> PathBuf {
    installed("mongo-tools", name)
}

/// For `LD_PRELOAD`.
pub fn libfaketime() -> PathBuf {
    let folder = glob::Pattern::escape(tools_folder().to_str().unwrap());
    let mut found = glob::glob(&format!("{folder}/faketime/**/libfaketimeMT.so.1")).unwrap();
    found.next().expect("libfaketime is not installed: run `./dev setup`").unwrap()
}

pub fn installed(package: &str, program: &str) -> PathBuf {
    let prefix = tools_folder().join(package);
    let path = prefix.join("bin").join(program);
    assert!(
        prefix.join(".installed").exists() && path.exists(),
        "{} is not installed: run `./dev setup` (`./dev setup --all` for every MongoDB version)",
        path.display()
    );
    path
}

/// The same rule as in `dev`.
fn tools_folder() -> PathBuf {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    folder("RETENTIOND_DEV_TOOLS").unwrap_or_else(|| {
        folder("XDG_CACHE_HOME")
            .unwrap_or_else(|| folder("HOME").expect("HOME is set").join(".cache"))
            .join("retentiond-dev")
    })
}
