//! What the Debian package holds. `./dev package --trial` installs and runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A command and all below it, as `--help` lists them.
fn commands_from(words: &[&str]) -> Vec<Vec<String>> {
    let help = output_of(retentiond(words).arg("--help"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let own = words.iter().map(ToString::to_string).collect();
    [own].into_iter().chain(names.flat_map(|name| commands_from(&[words, &[name]].concat()))).collect()
}

#[test]
fn the_package_holds_the_service_its_help_and_the_manual() {
    let folder = temp_folder();
    let printed = output_of(
        Command::new(format!("{PROJECT}/systemd/debian/build"))
            .arg(env!("CARGO_BIN_EXE_retentiond"))
            .arg(folder.path().join("with space"))
            .env("DPKG_DEB_COMPRESSOR_TYPE", "none"),
    );
    let (deb, root) = (PathBuf::from(printed.trim_end()), folder.path().join("root"));
    output_of(Command::new("dpkg-deb").arg("--raw-extract").arg(&deb).arg(&root));

    check_control_files(&root);
    check_owners_and_places(&deb);
    check_shell_help(&root.join("usr/share"));
    check_manual(&root.join("usr/share/doc/retentiond"));
    check_unit(&root);
}

fn check_control_files(root: &Path) {
    let read = |name: &str| fs::read_to_string(root.join("DEBIAN").join(name)).unwrap();
    let control = read("control");
    assert!(control.contains(concat!("\nVersion: ", env!("CARGO_PKG_VERSION"), "\n")), "{control}");
    assert!(control.contains("\nDepends: libc6 (>= "), "{control}");
    assert_eq!(read("conffiles"), "/etc/retentiond/retentiond.toml\n");
    assert_eq!(names_in(&root.join("etc/retentiond")), ["conf.d", "retentiond.toml"]);
    assert!(root.join("usr/lib/sysusers.d/retentiond.conf").is_file());
    output_of(Command::new("md5sum").args(["--check", "DEBIAN/md5sums"]).current_dir(root));
    for script in ["postinst", "prerm", "postrm"] {
        let text = read(script);
        let removes = text.split_whitespace().any(|word| ["rm", "rmdir", "find", "userdel", "deluser"].contains(&word));
        assert!(!removes, "{script} could remove an archive or its owner");
    }
}

fn check_owners_and_places(deb: &Path) {
    for entry in output_of(Command::new("dpkg-deb").arg("--contents").arg(deb)).lines() {
        let usual_mode = ["drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"].contains(&&entry[..10]);
        assert!(usual_mode && entry.contains(" root/root "), "{entry}");
        assert!(!entry.contains(" ./var"), "dpkg would remove this with the package: {entry}");
    }
}

fn check_shell_help(share: &Path) {
    let commands = commands_from(&[]);
    assert!(commands.iter().any(|words| words == &["archive", "restore"]));
    let page =
        |words: &Vec<String>| words.iter().fold("retentiond".to_owned(), |name, word| name + "-" + word) + ".1.gz";
    let mut pages: Vec<_> = commands.iter().map(page).collect();
    pages.sort();
    assert_eq!(names_in(&share.join("man/man1")), pages);
    let restore = output_of(Command::new("zcat").arg(share.join("man/man1/retentiond-archive-restore.1.gz")));
    assert!(restore.contains("retentiond archive restore") && restore.contains(r"\-\-into"), "{restore}");

    for script in [
        "bash-completion/completions/retentiond",
        "zsh/vendor-completions/_retentiond",
        "fish/vendor_completions.d/retentiond.fish",
    ] {
        let text = fs::read_to_string(share.join(script)).unwrap();
        assert!(commands.iter().flatten().all(|word| text.contains(word)), "{script}");
    }
}

fn check_manual(doc: &Path) {
    assert_eq!(names_in(&doc.join("docs")), names_in(&Path::new(PROJECT).join("docs")));
    assert_eq!(names_in(&doc.join("examples")), names_in(&Path::new(PROJECT).join("config")));
    let copyright = fs::read_to_string(doc.join("copyright")).unwrap();
    assert!(copyright.starts_with("MIT License") && copyright.contains("\n  mongodb v"), "{copyright}");
    assert!(!copyright.contains(PROJECT), "{copyright}");
    let texts = output_of(Command::new("zcat").arg(doc.join("crate-licences.gz")));
    assert!(texts.contains("\n==== bson-") && texts.contains("/zstd/LICENSE\n") && texts.contains("Apache License"));
}

fn check_unit(root: &Path) {
    // `verify` wants the programs to exist, so the copy names the unpacked one.
    let shipped = root.join("usr/lib/systemd/system/retentiond.service");
    let (unit, program) = (root.join("retentiond.service"), root.join("usr/bin/retentiond"));
    let text = fs::read_to_string(&shipped).unwrap();
    fs::write(&unit, text.replace("/usr/bin/retentiond", program.to_str().unwrap())).unwrap();
    let verified = Process::run(Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(&unit));
    verified.expect_success().expect_nowhere("retentiond.service");
    // The threshold is in tenths.
    output_of(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=15"]).arg(&shipped));
}

#[test]
fn an_unknown_shell_and_a_missing_folder_are_named() {
    Process::run(&mut retentiond(&["completions", "csh"])).expect_code(2).expect_stderr("bash, elvish, fish");
    let folder = temp_folder();
    Process::run(retentiond(&["manpages"]).arg(folder.path().join("absent")))
        .expect_code(3)
        .expect_stderr("absent: No such file or directory");
}
