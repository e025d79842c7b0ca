//! DocumentDB and Cosmos DB, by their names without the network, and by their answers from a mock.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::*;

#[test]
fn check_refuses_their_hosts_before_any_other_fault_of_the_uri() {
    let mut scenario = Scenario::new();
    for (uri, name) in [
        ("mongodb://u:p@a.cluster-x.eu-west-1.DOCDB.amazonaws.com:27017/?ssl_ca_certs=a.pem", "Amazon DocumentDB"),
        ("mongodb://u:a/b==@u.mongo.cosmos.azure.com:10255/?ssl=true&appName=@u@", "Azure Cosmos DB"),
        ("mongodb+srv://u:p@u.mongocluster.cosmos.azure.com/", "Azure Cosmos DB"),
    ] {
        connect_by(&mut scenario, uri);
        scenario.run(&["check"]).expect_code(2).expect_stderr(&format!("{name}, which is not supported"));
    }
}

/// Gives `reply` to one command, and returns the command's name.
fn answer(stream: &mut TcpStream, reply: &Document) -> Option<String> {
    // The header of an OP_MSG, its flags, and the kind of its first section.
    let mut head = [0; 21];
    stream.read_exact(&mut head).ok()?;
    let mut body = vec![0; u32::from_le_bytes(*head.first_chunk()?) as usize - head.len()];
    stream.read_exact(&mut body).ok()?;
    let reply = reply.to_vec().unwrap();
    let length = ((head.len() + reply.len()) as u32).to_le_bytes();
    stream.write_all(&[&length[..], &[0; 4], &head[4..8], &head[12..16], &[0; 5], &reply[..]].concat()).ok()?;
    Document::from_reader(&body[..]).ok()?.keys().next().cloned()
}

#[test]
fn behind_another_name_they_are_known_by_their_answers_and_sent_nothing_else() {
    for (own, name) in [
        (doc! { "_t": "BuildInfoResponse", "gitVersion": "" }, "Azure Cosmos DB"),
        (doc! { "internal": { "documentdb_versions": ["1.0"] } }, "Azure Cosmos DB"),
        (doc! {}, "Amazon DocumentDB"),
    ] {
        let mut reply = doc! {
            "ok": 1, "ismaster": true, "isWritablePrimary": true, "minWireVersion": 0, "maxWireVersion": 13,
            "maxBsonObjectSize": 16_777_216, "maxMessageSizeBytes": 48_000_000, "maxWriteBatchSize": 100_000,
            "localTime": DateTime::now(), "version": "5.0.0",
        };
        reply.extend(own);
        let (listener, seen) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (address, record) = (listener.local_addr().unwrap(), seen.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (reply, record) = (reply.clone(), record.clone());
                thread::spawn(move || {
                    while let Some(command) = answer(&mut stream, &reply) {
                        record.lock().unwrap().push(command);
                    }
                });
            }
        });
        let mut scenario = Scenario::new();
        connect_by(&mut scenario, &format!("mongodb://{address}/?directConnection=true"));
        for command in [&["audit"][..], &["run", "--once"], &["pause"], &["status"], &["apply", "--yes"]] {
            scenario.run(command).expect_code(3).expect_stderr(name).expect_stderr("not supported");
        }
        let seen = seen.lock().unwrap();
        assert!(seen.iter().all(|command| ["isMaster", "hello", "buildInfo"].contains(&command.as_str())), "{seen:?}");
    }
}
