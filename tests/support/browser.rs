//! Headless Chromium, driven through `chromedriver`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, free_port, http_client, temp_folder, wait_for, wait_until};

/// Width and height in CSS pixels.
pub const LAPTOP: (u32, u32) = (1280, 800);
pub const PHONE: (u32, u32) = (360, 740);

pub struct Browser {
    session: String,
    folder: TempDir,
    _driver: Process,
}

fn post(url: &str, body: Value) -> Result<Value, String> {
    let mut response = http_client().post(url).send(body.to_string()).map_err(|error| error.to_string())?;
    let mut reply: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
    if response.status().is_success() { Ok(reply["value"].take()) } else { Err(reply["value"]["message"].to_string()) }
}

impl Browser {
    pub fn start() -> Self {
        let (port, folder) = (free_port(), temp_folder());
        let mut driver = Command::new("chromedriver");
        let driver = Process::spawn(driver.arg(format!("--port={port}")).env("TMPDIR", folder.path()));
        wait_until("chromedriver listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-proxy-server",
            "--disable-component-update",
            // Nothing but loopback can be reached, whatever a page or the browser itself asks for.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's own sandbox refuses to start as root.
        arguments.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "args": arguments, "prefs": { "download.default_directory": folder.path() } });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let sessions = format!("http://127.0.0.1:{port}/session");
        let session = post(&sessions, json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        let session = format!("{sessions}/{}", session["sessionId"].as_str().unwrap());
        let browser = Self { session, folder, _driver: driver };
        browser.resize(LAPTOP);
        browser
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        post(&format!("{}/{command}", self.session), body).unwrap()
    }

    #[track_caller]
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.send("goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    pub fn resize(&self, (width, height): (u32, u32)) {
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.send("url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The text of each element that the CSS selector matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!("[...document.querySelectorAll({})].map(element => element.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        let read = json!({ "script": "return document.body.innerText", "args": [] });
        // A page that is being replaced gives an error.
        let page = || post(&format!("{}/execute/sync", self.session), read.clone()).unwrap_or_default();
        wait_until(&format!("the page says {text:?}"), || page().as_str().is_some_and(|page| page.contains(text)));
    }

    #[track_caller]
    fn element(&self, using: &str, value: &str) -> String {
        let found = self.send("element", json!({ "using": using, "value": value }));
        format!("element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.send(&format!("{}/click", self.element("css selector", selector)), json!({}));
    }

    #[track_caller]
    pub fn follow(&self, link_text: &str) {
        self.send(&format!("{}/click", self.element("link text", link_text)), json!({}));
    }

    #[track_caller]
    pub fn fill(&self, field: &str, text: &str) {
        let element = self.element("css selector", &format!("[name={field}]"));
        self.send(&format!("{element}/clear"), json!({}));
        self.send(&format!("{element}/value"), json!({ "text": text }));
    }

    #[track_caller]
    pub fn downloaded(&self, name: &str) -> Vec<u8> {
        wait_for(&format!("{name} is downloaded"), || {
            fs::read(self.folder.path().join(name)).ok().filter(|bytes| !bytes.is_empty())
        })
    }

    /// What the console has shown since the last call: script errors, and assets that were refused or missing.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.send("se/log", json!({ "type": "browser" }));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    /// Saves the whole page to the folder in `RETENTIOND_TEST_SCREENSHOTS`, if that is set.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("RETENTIOND_TEST_SCREENSHOTS").map(PathBuf::from) else { return };
        let area = self.evaluate("({ x: 0, y: 0, scale: 1, width: innerWidth, height: document.body.scrollHeight })");
        let shot = self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true, "clip": area }));
        let picture = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::write(folder.join(format!("{name}.png")), picture).unwrap();
    }
}

impl Drop for Browser {
    /// Ending the session ends the browser, which would outlive a killed driver.
    fn drop(&mut self) {
        let _ = http_client().delete(&self.session).call();
    }
}
