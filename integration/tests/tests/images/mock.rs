//! An HTTP server on loopback that a test scripts, for what a real registry would not do.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use aio_tests::World;
use serde_json::Value;

use crate::fixtures::{Layout, REF_NAME, digest};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: String,
    /// How many came before with the same method and path.
    pub repeats: usize,
}

pub struct Reply {
    pub status: u16,
    headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Only so many bytes of the body are sent.
    cut: Option<usize>,
    /// The connection stays open until the client leaves.
    stalls: bool,
}

pub struct Mock {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
    ended: Arc<AtomicBool>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn is_for(&self, blob: &str) -> bool {
        self.path.ends_with(blob)
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), cut: None, stalls: false }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn cut_at(self, length: usize) -> Self {
        Self { cut: Some(length), ..self }
    }

    pub fn stall_at(self, length: usize) -> Self {
        Self { stalls: true, ..self.cut_at(length) }
    }
}

impl Mock {
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mock = Self { address, requests: Arc::default(), ended: Arc::default() };
        let (answer, requests, ended) = (Arc::new(answer), mock.requests.clone(), mock.ended.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !ended.load(Ordering::SeqCst)) {
                let (answer, requests) = (answer.clone(), requests.clone());
                thread::spawn(move || serve(&stream, &*answer, &requests));
            }
        });
        mock
    }

    /// A registry at `$REGISTRY` with the images of `layout`. `alter` gets each request with its right answer.
    pub fn registry(
        w: &World,
        layout: &Layout<'_>,
        alter: impl Fn(&Request, Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let folder = layout.path.clone();
        let mock = Self::new(move |request| alter(request, from_layout(&folder, request)));
        w.set_env("REGISTRY", &mock.address);
        mock
    }

    /// Those whose path contains `part`.
    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.path.contains(part)).cloned().collect()
    }

    /// The `Range` header of each request for a blob, or "".
    pub fn ranges(&self, blob: &str) -> Vec<String> {
        self.requests(blob).iter().map(|request| request.header("range").unwrap_or_default().into()).collect()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.ended.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

fn serve(
    mut stream: &TcpStream,
    answer: &dyn Fn(&Request) -> Reply,
    log: &Mutex<Vec<Request>>,
) -> io::Result<()> {
    let mut input = BufReader::new(stream);
    if !input.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let mut lines = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(key, value)| (key.into(), value.into())));
    let mut request = Request {
        method: method.into(),
        path: path.into(),
        headers: headers.collect(),
        body: String::new(),
        repeats: 0,
    };
    let mut body = Vec::new();
    input
        .take(request.header("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_end(&mut body)?;
    request.body = String::from_utf8_lossy(&body).into();
    {
        let mut log = log.lock().unwrap();
        request.repeats =
            log.iter().filter(|earlier| earlier.method == method && earlier.path == path).count();
        log.push(request.clone());
    }
    let Reply { status, headers, body, cut, stalls } = answer(&request);
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes())?;
    stream.write_all(&body[..cut.unwrap_or(usize::MAX).min(body.len())])?;
    if stalls { io::copy(&mut stream, &mut io::sink()).map(drop) } else { Ok(()) }
}

fn from_layout(folder: &str, request: &Request) -> Reply {
    let name = request.path.rsplit('/').next().unwrap();
    let index: Value = serde_json::from_slice(&fs::read(format!("{folder}/index.json")).unwrap()).unwrap();
    let tagged =
        index["manifests"].as_array().unwrap().iter().find(|entry| entry["annotations"][REF_NAME] == name);
    let Ok(content) = fs::read(format!("{folder}/blobs/{}", tagged.map_or(name, digest).replace(':', "/")))
    else {
        return Reply::new(if request.path == "/v2/" { 200 } else { 404 }, "{}");
    };
    match request
        .header("range")
        .and_then(|range| range["bytes=".len()..].trim_end_matches('-').parse::<usize>().ok())
    {
        None => Reply::new(200, content),
        Some(start) if start >= content.len() => Reply::new(416, ""),
        Some(start) => Reply::new(206, &content[start..])
            .with("content-range", format!("bytes {start}-{}/{}", content.len() - 1, content.len())),
    }
}
