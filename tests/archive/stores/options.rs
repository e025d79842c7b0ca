//! What `check`, which sends no request, says about a store's settings.

use std::fs;

use crate::support::*;

const KEYS: &str = "access_key_id = 'a', secret_access_key = 'hunter2'";

fn check_in(environment: &[(&str, &str)], url: &str, options: &str) -> Output {
    let folder = temp_folder();
    let path = folder.path().join("retentiond.toml");
    let text =
        format!("[mongodb]\nuri = 'mongodb://127.0.0.1'\n[archives.cold]\nurl = '{url}'\noptions = {{ {options} }}");
    fs::write(&path, text).unwrap();
    Process::run(retentiond(&["check", "--config"]).arg(path).envs(environment.iter().copied()))
        .expect_nowhere("hunter2")
}

fn check(url: &str, options: &str) -> Output {
    check_in(&[], url, options)
}

#[test]
fn each_way_to_sign_in_is_accepted() {
    for (url, options) in [
        ("s3://b", KEYS),
        ("s3://b/some/folder/", "instance_identity = true, region = 'eu-west-1'"),
        ("s3://b", "role_arn = 'r', web_identity_token_file = '/t', instance_identity = false"),
        ("s3://b", "container_credentials_full_uri = 'http://127.0.0.1/c', container_authorization_token_file = '/t'"),
        ("az://c", "account_name = 'a', sas_token = 'sv=1&sig=hunter2'"),
        ("az://c", "account_name = 'a', tenant_id = 't', client_id = 'c', client_secret = 'hunter2'"),
        ("az://c", "account_name = 'a', tenant_id = 't', client_id = 'c', federated_token_file = '/t'"),
        ("az://c", "account_name = 'a', instance_identity = 'true', client_id = 'c'"),
        ("gs://b", "bearer_token = 'hunter2'"),
        ("gs://b", "instance_identity = true"),
    ] {
        check(url, options).expect_success();
    }
}

#[test]
fn whatever_would_fall_back_to_the_machines_identity_is_refused() {
    let ambient = [("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b"), ("OFF", "false"), ("BLANK", " ")];
    for (url, options, problem) in [
        ("s3://b", "", "no credentials"),
        ("s3://b", "instance_identity = false", "no credentials"),
        ("s3://b", "instance_identity_env = 'OFF'", "no credentials"),
        ("s3://b", "session_token = 'hunter2'", "add access_key_id and secret_access_key"),
        ("s3://b", "role_arn = 'r'", "add web_identity_token_file"),
        ("s3://b", "container_credentials_full_uri = 'http://127.0.0.1/c'", "add container_authorization_token_file"),
        ("s3://b", "container_credentials_relative_uri = '/c'", "add instance_identity"),
        ("s3://b", "access_key_id = 'a', secret_access_key_env = 'BLANK'", "empty"),
        ("s3://b", "access_key_id = 'a', secret_access_key_file = 'absent'", "cannot read"),
        ("s3://b", "access_key_id = 'a', instance_identity = true", "mix"),
        ("az://c", "account_name = 'a'", "no credentials"),
        ("az://c", "account_name = 'a', client_id = 'c', client_secret = 'hunter2'", "add tenant_id"),
        ("az://c", "account_name = 'a', client_id = 'c'", "incomplete"),
        ("az://c", "account_name = 'a', use_azure_cli = true", "no option"),
        ("gs://b", "", "no credentials"),
    ] {
        check_in(&ambient, url, options).expect_code(2).expect_stderr(problem).expect_stderr("retentiond.toml:");
    }
}

#[test]
fn a_gcloud_sign_in_does_not_pass_for_the_machines_identity() {
    let home = temp_folder();
    let folder = home.path().join(".config/gcloud");
    fs::create_dir_all(&folder).unwrap();
    let sign_in = r#"{"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}"#;
    fs::write(folder.join("application_default_credentials.json"), sign_in).unwrap();
    let output = check_in(&[("HOME", home.path().to_str().unwrap())], "gs://b", "instance_identity = true");
    output.expect_code(2).expect_stderr("in place of this machine's identity");
}

#[test]
fn a_mistake_is_shown_with_its_line_and_its_mend() {
    for (option, mend) in [
        ("secret_acess_key = 'hunter2'", "did you mean `secret_access_key`?"),
        ("pw = 'hunter2'", "use one of endpoint"),
        ("access_key_id_env = 'A'", "keep one of"),
        ("endpoint = 'http://127.0.0.1:1'", "allow_http = true"),
        ("endpoint = 'https://me:hunter2@127.0.0.1'", "no user name"),
        ("session_token = \"hunter2\\nx\"", "on one line"),
        ("allow_http = 'hunter2'", "true or false"),
        ("timeout = 5", "in quotes"),
        ("timeout = '0s'", "from \"1s\""),
        ("ca_certificate = 'hunter2'", "PEM"),
        ("sse_kms_key_id = 'k'", "add server_side_encryption"),
        ("server_side_encryption = 'sse-c'", "add sse_customer_key_base64"),
    ] {
        let output = check("s3://b", &format!("{KEYS}, {option}"));
        output.expect_code(2).expect_stderr("retentiond.toml:5:").expect_stderr(mend);
    }
    for url in ["s3://", "s3://me:hunter2@b", "s3://b/../c", "az://c?sig=hunter2", "ftp://b"] {
        check(url, KEYS).expect_code(2).expect_stderr("retentiond.toml:4:");
    }
    check("/archive", KEYS).expect_code(2).expect_stderr("a folder takes no `options`");
    check("gs://b", "service_account_key = '\"hunter2\"'").expect_code(2).expect_stderr("not a service account's key");
}
