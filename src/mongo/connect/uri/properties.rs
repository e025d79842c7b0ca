//! Property tests of connection strings. Parsing touches neither the network nor a file.

use mongodb::options::Tls;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{array::uniform3, prelude::*, sample::select};

use super::Uri;
use crate::model::generate::{for_all, for_damaged, odd_name, odd_text};

#[test]
fn no_text_panics_or_weakens_the_connection() {
    let samples = [
        "mongodb://app:p%40ss@127.0.0.1:27017,[::1]:2/shop?replicaSet=rs&authSource=admin&w=0&readPreference=nearest",
        "'mongodb+srv://a.example.invalid/?tls=true;authMechanism=MONGODB-X509&amp;tlsCertificateKeyFile=/a@b.pem'",
        "mongodb://%2Ftmp%2Fm.sock/?heartbeatFrequencyMS=500&authMechanismProperties=A:b,C:d&retryWrites=false",
    ];
    for_damaged(3000, &samples, |text| {
        let Ok(Uri { connection, .. }) = Uri::parse(text) else { return false };
        assert!(connection.write_concern.is_none() && connection.read_preference.is_none());
        assert!(connection.retry_writes.is_none());
        true
    });
}

#[test]
fn an_encoded_login_and_tls_reach_the_driver_in_any_spelling() {
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let spelling = (select(&["tls=true", "SSL=True"]), select(&["&", ";", "&amp;", " & "]), select(&["", "'", "\""]));
    let parts = (uniform3(odd_name(8)), spelling, Just([0, 1, 2, 3]).prop_shuffle());
    for_all(1000, parts, |([user, password, application], (tls, separator, quote), order)| {
        let options = [tls, "w=1", "maxPoolSize=5", &format!("appName={}", encoded(&application))];
        let query = order.map(|at: usize| options[at]).join(separator);
        let text = format!("{quote}mongodb://{}:{}@127.0.0.1/?{query}{quote}", encoded(&user), encoded(&password));
        let connection = Uri::parse(&text).unwrap_or_else(|error| panic!("{text}: {error}")).connection;
        let login = connection.credential.unwrap();
        assert_eq!(
            (login.username, login.password, connection.app_name),
            (Some(user), Some(password), Some(application))
        );
        assert!(matches!(connection.tls, Some(Tls::Enabled(_))), "{text}");
    });
}

#[test]
fn an_unencoded_password_becomes_neither_a_host_nor_a_message() {
    for_all(3000, uniform3(odd_text(2)), |[before, between, after]| {
        let text = format!("mongodb://app:{before}hunter{between}hunter{after}@127.0.0.1/");
        let shown = match Uri::parse(&text) {
            Ok(uri) => format!("{:?} {:?}", uri.connection.host_info, uri.warnings),
            Err(error) => error,
        };
        assert!(!shown.contains("hunter"), "{text:?}: {shown}");
    });
}
