//! Reading an archive with no policy file, and as CSV.

use crate::support::*;

fn bare(arguments: &[&str]) -> std::process::Command {
    let mut command = retentiond(&[&["archive"], arguments].concat());
    command.env("RETENTIOND_CONFIG", "/absent.toml");
    command
}

#[test]
fn a_folder_is_read_by_its_url_alone() {
    let scenario = Scenario::new();
    let documents = scenario.seed("events", aged_documents(0..5, 60));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let (path, namespace) = (scenario.file("archive"), scenario.namespace("events"));
    for url in [path.clone(), format!("file://{path}/"), "archive".to_owned()] {
        let run =
            |arguments: &[&str]| Process::run(bare(arguments).args(["--url", &url]).current_dir(scenario.folder()));
        run(&["list"]).expect_success().expect_stdout("5 documents");
        run(&["verify"]).expect_success().expect_stdout("5 documents");
        let found = run(&["find", "--collection", &namespace]).expect_success();
        assert_same_documents(&parse_json_lines(&found.stdout), &documents);
        assert_eq!(found.stderr, "");
        run(&["find", "--collection", &format!("{namespace}s")]).expect_code(3).expect_stderr("did you mean");
    }
    for url in [format!("{path}/{}", scenario.database.name()), format!("{path}/absent")] {
        Process::run(&mut bare(&["verify", "--url", &url])).expect_code(3);
    }
}

#[test]
fn a_bucket_takes_its_credentials_from_the_environment() {
    let (mut scenario, port) = (Scenario::new(), Service::Minio.port());
    scenario.use_store(Service::Minio, port, &Service::Minio.credentials());
    scenario.seed("events", aged_documents(0..5, 60));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let mut command = bare(&["verify", "--url", &format!("s3://{BUCKET}/{}", scenario.database.name())]);
    command.env_clear().env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")).env("AWS_ALLOW_HTTP", "true");
    Process::run(&mut command).expect_code(2).expect_stderr("AWS_ACCESS_KEY_ID");
    command.env("AWS_ACCESS_KEY_ID", STORE_USER).env("AWS_SECRET_ACCESS_KEY", STORE_SECRET);
    Process::run(&mut command).expect_success().expect_stdout("5 documents");
}

#[test]
fn csv_has_plain_values_and_no_formula() {
    let scenario = Scenario::new();
    let at = DateTime::parse_rfc3339_str("2020-01-02T03:04:05Z").unwrap();
    let total = Bson::Decimal128("-12.50".parse().unwrap());
    let notes = ["=cmd|'/c calc'!A1", "+1", " -2", "@SUM(A1)", "\tx", "a,\"b\"\nc"];
    let others = notes.iter().zip(2..).map(|(note, id)| doc! { "_id": id, "at": at, "note": note });
    let first =
        doc! { "_id": 1, "at": at, "total": total, "buyer": { "name": "Zoë" }, "items": [{ "n": 1 }, { "n": 2 }] };
    scenario.seed("orders", [first].into_iter().chain(others));
    scenario.manage("orders", "");
    scenario.run_once().expect_success();
    let csv =
        |arguments: &[&str]| scenario.run_on("orders", &[&["archive", "find", "--output", "csv"], arguments].concat());
    let first =
        csv(&["--id", "1", "--fields", "_id, at,total,buyer.name,items.n,items.0,absent"]).expect_stderr("absent");
    assert_eq!(
        first.stdout,
        "_id,at,total,buyer.name,items.n,items.0,absent\n1,2020-01-02T03:04:05Z,-12.50,Zoë,\"[1,2]\",\"{\"\"n\"\":1}\",\n"
    );
    let all = csv(&["--where", "{_id: {$gt: 1}}", "--fields", "note"]).expect_success().stdout;
    assert_eq!(all, "note\n'=cmd|'/c calc'!A1\n'+1\n' -2\n'@SUM(A1)\n'\tx\n\"a,\"\"b\"\"\nc\"\n");
    csv(&[]).expect_code(2).expect_stderr("--fields");
}
