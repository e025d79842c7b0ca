//! Holds up or fails commands inside a server that was built with `test_commands`.

use std::time::Duration;

use bson::doc;

use super::{PATIENCE, Server};

pub struct FailPoint<'a> {
    server: &'a Server,
    entered_before: i64,
}

impl<'a> FailPoint<'a> {
    /// Delays each of these commands on one namespace, for every client. A server has one such fail point at a time.
    pub fn delay(server: &'a Server, namespace: &str, commands: &[&str], delay: Duration) -> Self {
        Self::delay_as("alwaysOn".into(), server, namespace, commands, delay)
    }

    /// Delays only the first. Unlike `release`, this lets the next one overtake it.
    pub fn delay_once(server: &'a Server, namespace: &str, commands: &[&str], delay: Duration) -> Self {
        Self::delay_as(doc! { "times": 1 }.into(), server, namespace, commands, delay)
    }

    fn delay_as(mode: bson::Bson, server: &'a Server, namespace: &str, commands: &[&str], delay: Duration) -> Self {
        let reply = server.admin(doc! {
            "configureFailPoint": "failCommand",
            "mode": mode,
            "data": {
                "failCommands": commands,
                "namespace": namespace,
                "blockConnection": true,
                "blockTimeMS": i32::try_from(delay.as_millis()).unwrap(),
            },
        });
        let count = &reply["count"];
        let entered_before = count.as_i64().or(count.as_i32().map(i64::from)).unwrap();
        Self { server, entered_before }
    }

    /// From now on, the server answers this command on one namespace with `MaxTimeMSExpired`.
    pub fn time_out(server: &Server, namespace: &str, command: &str) {
        let data = doc! { "failCommands": [command], "namespace": namespace, "errorCode": 50 };
        server.admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data });
    }

    pub fn wait_until_entered(&self) {
        self.server.admin(doc! {
            "waitForFailPoint": "failCommand",
            "timesEntered": self.entered_before + 1,
            "maxTimeMS": i32::try_from(PATIENCE.as_millis()).unwrap(),
        });
    }

    /// A command that is already held up still waits out its delay.
    pub fn release(self) {
        self.server.admin(doc! { "configureFailPoint": "failCommand", "mode": "off" });
    }
}
