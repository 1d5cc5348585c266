//! A scripted model behind a server that stalls, truncates replies, and returns 429 and 500.

use crate::support::model::Request;
use crate::support::*;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub struct Server {
    pub url: String,
    state: Arc<State>,
}

struct State {
    rng: Mutex<Rng>,
    /// How long the latest outage lasts, and when its first request came.
    outage: Mutex<(Duration, Option<Instant>)>,
    faults: Mutex<BTreeMap<&'static str, usize>>,
}

impl Server {
    pub fn start(rng: Rng) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let state = Arc::new(State {
            rng: Mutex::new(rng),
            outage: Mutex::default(),
            faults: Mutex::default(),
        });
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || state.answer(client));
            }
        });
        Self { url, state }
    }

    pub fn go_down_for(&self, time: Duration) {
        *self.state.outage.lock().unwrap() = (time, None);
    }

    /// How often each fault has happened.
    pub fn faults(&self) -> BTreeMap<&'static str, usize> {
        self.state.faults.lock().unwrap().clone()
    }
}

fn read_request(client: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(client);
    let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    let text = io::read_to_string(reader.take(length.unwrap_or(0)))?;
    let body = serde_json::from_str(&text)?;
    let (path, headers) = Default::default();
    Ok(Request { path, text, body, headers, at: Instant::now(), number: 0 })
}

/// Streams the prompt's steps as one script, a few characters per event.
fn streamed(request: &Request) -> String {
    // The runner's own control requests have no steps.
    let steps: Vec<String> = serde_json::from_str(request.prompt()).unwrap_or_default();
    let event = |delta: Value, finish: Value| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
        )
    };
    let piece = |bytes| event(json!({"content": String::from_utf8_lossy(bytes)}), Value::Null);
    let pieces: String = steps.join("\n").as_bytes().chunks(8).map(piece).collect();
    pieces + &event(json!({}), json!("stop")) + "data: [DONE]\n\n"
}

impl State {
    fn is_down(&self) -> bool {
        let (length, began) = &mut *self.outage.lock().unwrap();
        began.get_or_insert_with(Instant::now).elapsed() < *length
    }

    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        let request = read_request(&client)?;
        let is_stream = request.body["stream"] == true;
        let mut rng = self.rng.lock().unwrap().fork();
        let fault = match rng.usize(..200) {
            _ if self.is_down() => "503",
            0..3 => "429",
            3..6 => "500",
            6..8 => "stall",
            8..58 if is_stream => "cut stream",
            8..11 => "cut reply",
            _ => "none",
        };
        *self.faults.lock().unwrap().entry(fault).or_default() += 1;
        let (status, kind, body) = match (fault.parse().ok(), is_stream) {
            (Some(status), _) => (status, "text/plain", "not now".into()),
            (None, true) => (200, "text/event-stream", streamed(&request)),
            (None, false) => (200, "application/json", request.obey().body),
        };
        // Without Content-Length, a truncated reply looks complete to the HTTP client.
        let length = match rng.usize(..2) {
            0 => format!("content-length: {}\r\n", body.len()),
            _ => String::new(),
        };
        let head = format!(
            "HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\n{length}retry-after-ms: 100\r\nconnection: close\r\n\r\n"
        );
        let is_cut = matches!(fault, "stall" | "cut stream" | "cut reply");
        let sent = if is_cut { rng.usize(..body.len()) } else { body.len() };
        client.write_all((head + &body[..sent]).as_bytes())?;
        if fault == "stall" {
            client.read_to_end(&mut Vec::new())?;
        }
        Ok(())
    }
}
