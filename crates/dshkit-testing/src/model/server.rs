//! The HTTP server and its record of requests.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io, thread};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::serve::ListenerExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::player::Player;
use super::{Request, Response, Script, sse};

/// A model endpoint on loopback that answers from a [`Script`] or a closure, and records what it
/// was asked.
///
/// It serves from a thread of its own, so blocking tests can use it too, and stops when dropped.
pub struct ScriptedModel {
    url: String,
    shared: Arc<Shared>,
    _stop: DropGuard,
}

type Responder = dyn Fn(&Request) -> Result<Response, String> + Send + Sync;

struct Shared {
    responder: Box<Responder>,
    record: Mutex<Record>,
}

struct Record {
    requests: VecDeque<Request>,
    limit: usize,
    count: usize,
    problems: Vec<String>,
}

impl ScriptedModel {
    /// Serves `script` on a free port.
    pub fn new(script: Script) -> io::Result<Self> {
        Self::on_port(script, 0)
    }

    /// Serves `script` on this port of 127.0.0.1.
    pub fn on_port(script: Script, port: u16) -> io::Result<Self> {
        let player = Mutex::new(Player::new(script));
        let responder = move |request: &Request| lock(&player).respond(request);
        Self::serve(Box::new(responder), port)
    }

    /// Answers each request with `respond`, which must not block: delay with a
    /// [`Gate`](crate::Gate) or a pause. If it panics, the turn fails with the panic's message.
    pub fn from_fn<R: Into<Response>>(
        respond: impl Fn(&Request) -> R + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::serve(Box::new(move |request| Ok(respond(request).into())), 0)
    }

    /// The value for `DEEPSEEK_BASE_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The recorded requests, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.record().requests.iter().cloned().collect()
    }

    /// The latest request.
    ///
    /// # Panics
    /// If none is recorded.
    #[track_caller]
    pub fn last_request(&self) -> Request {
        let last = self.record().requests.back().cloned();
        last.expect("the model has recorded no request")
    }

    /// How many requests have come, recorded or not.
    pub fn request_count(&self) -> usize {
        self.record().count
    }

    /// Keeps only the latest `limit` requests, for long runs. The default is to keep them all.
    pub fn keep_requests(&self, limit: usize) {
        let mut record = self.record();
        record.limit = limit;
        record.trim();
    }

    /// A line for each request that had no response or whose closure panicked. Such a request
    /// fails its turn, but a parent agent can carry on after a subagent's failure.
    pub fn problems(&self) -> Vec<String> {
        self.record().problems.clone()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.shared.record)
    }

    fn serve(responder: Box<Responder>, port: u16) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let record = Mutex::new(Record {
            requests: VecDeque::new(),
            limit: usize::MAX,
            count: 0,
            problems: Vec::new(),
        });
        let shared = Arc::new(Shared { responder, record });
        // Other paths get a 404, which makes the runtime send images inline.
        let router = Router::new()
            .route("/v1/messages", post(answer))
            .fallback(async |_: Bytes| StatusCode::NOT_FOUND)
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| {
                let _ = stream.set_nodelay(true);
            });
            axum::serve(listener, router).await
        });
        thread::Builder::new()
            .name("scripted-model".into())
            .spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            url,
            shared,
            _stop: stop.drop_guard(),
        })
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}

impl Record {
    fn trim(&mut self) {
        let excess = self.requests.len().saturating_sub(self.limit);
        self.requests.drain(..excess);
    }
}

impl Shared {
    fn respond(&self, headers: HeaderMap, body: Bytes) -> Result<Response, String> {
        let request = Request::parse(headers, body)
            .map_err(|error| format!("the request is not valid JSON: {error}"))?;
        {
            let mut record = lock(&self.record);
            record.count += 1;
            record.requests.push_back(request.clone());
            record.trim();
        }
        let response = catch_unwind(AssertUnwindSafe(|| (self.responder)(&request)));
        response.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            format!("the closure panicked: {}", text.unwrap_or_default())
        })?
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    // The runtime does not retry a 400.
    let response = shared.respond(headers, body).unwrap_or_else(|problem| {
        let message = format!("scripted model: {problem}");
        eprintln!("{message}");
        lock(&shared.record).problems.push(problem);
        Response::error(400, message)
    });
    let sent = sse::send(response).await;
    sent.map_err(|error| {
        let body = serde_json::json!({"error": {"message": format!("scripted model: {error}")}});
        (StatusCode::BAD_REQUEST, body.to_string())
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
