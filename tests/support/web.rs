//! A small HTTP server on loopback, for mocks, and for a proxy that makes a real store misbehave.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// As a reply, it resets the connection.
pub const RESET: &[u8] = b"reset";

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// The path with its query.
    pub target: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let [method, target, _] = *first.split(' ').collect::<Vec<_>>() else { return None };
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers = lines.filter_map(header).collect();
        let mut request = Self { method: method.to_owned(), target: target.to_owned(), headers, body: Vec::new() };
        request.body.resize(request.header("content-length").map_or(0, |length| length.parse().unwrap()), 0);
        reader.read_exact(&mut request.body).ok().map(|()| request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The path, decoded.
    pub fn path(&self) -> String {
        percent_encoding::percent_decode_str(self.target.split('?').next().unwrap()).decode_utf8_lossy().into_owned()
    }

    pub fn writes(&self, suffix: &str) -> bool {
        self.method == "PUT" && self.path().ends_with(suffix)
    }

    /// The whole reply of the server on `port`.
    fn forward(&self, port: u16) -> io::Result<Vec<u8>> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{} {} HTTP/1.1\r\n{headers}connection: close\r\n\r\n", self.method, self.target);
        stream.write_all(&[head.as_bytes(), &self.body].concat())?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        Ok(reply)
    }
}

pub fn reply(status: u16, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} Mock\r\nconnection: close\r\netag: \"1\"\r\n\
         last-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\ncontent-length: {}\r\n\r\n",
        body.as_ref().len()
    );
    [head.as_bytes(), body.as_ref()].concat()
}

pub fn error_reply(status: u16, code: &str) -> Vec<u8> {
    reply(status, format!("<Error><Code>{code}</Code></Error>"))
}

/// Answers one request on each connection, for as long as the tests run. With `None` it never answers.
pub fn serve(answer: impl Fn(Request) -> Option<Vec<u8>> + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (port, answer) = (listener.local_addr().unwrap().port(), Arc::new(answer));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || match answer(Request::read(&stream)?) {
                Some(reply) if reply == RESET => socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok(),
                Some(reply) => stream.write_all(&reply).ok(),
                None => io::copy(&mut stream, &mut io::sink()).ok().map(drop),
            });
        }
    });
    port
}

pub enum Fault {
    /// The store never sees the request.
    Answer(Vec<u8>),
    Hang,
    /// The store carries the request out, and the client gets this instead of the reply.
    LoseReply(Option<Vec<u8>>),
}

type Rule = Box<dyn Fn(&Request) -> Option<Fault> + Send>;

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<(Rule, Vec<Request>)>>,
}

impl Proxy {
    pub fn before(upstream: u16) -> Self {
        let state = Arc::new(Mutex::new((Box::new(|_: &Request| None) as Rule, Vec::new())));
        let shared = state.clone();
        let port = serve(move |request| {
            let fault = {
                let (rule, seen) = &mut *shared.lock().unwrap();
                seen.push(request.clone());
                rule(&request)
            };
            match fault {
                None => Some(request.forward(upstream).unwrap_or_default()),
                Some(Fault::Answer(reply)) => Some(reply),
                Some(Fault::Hang) => None,
                Some(Fault::LoseReply(instead)) => request.forward(upstream).ok().and(instead),
            }
        });
        Self { port, state }
    }

    pub fn set(&self, rule: impl Fn(&Request) -> Option<Fault> + Send + 'static) {
        self.state.lock().unwrap().0 = Box::new(rule);
    }

    pub fn heal(&self) {
        self.set(|_| None);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().1.clone()
    }
}
