//! The service as a child process, and a client for it.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

pub struct Instance {
    process: Child,
    output: Mutex<BufReader<ChildStdout>>,
    agent: Agent,
    /// What it said about its store.
    pub greeting: String,
    pub url: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub etag: Option<String>,
    pub body: String,
}

impl Instance {
    /// Starts the service on a free port, and waits until it listens.
    pub fn start(redis_url: Option<&str>) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_inventory"))
            .env("PORT", "0")
            .env_remove("REDIS_URL")
            .envs(redis_url.map(|url| ("REDIS_URL", url)))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = Mutex::new(BufReader::new(process.stdout.take().unwrap()));
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().into();
        let mut this = Self { process, output, agent, greeting: String::new(), url: String::new() };
        this.greeting = this.next_line("Running on ");
        this.url = this.next_line("Listening on ");
        this
    }

    /// Sends `request`, which is a method and a path.
    pub fn send(&self, request: &str, if_match: Option<&str>, body: Value) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(tag) = if_match {
            request = request.header("if-match", tag);
        }
        let mut response = if body.is_null() {
            self.agent.run(request.body(()).unwrap())
        } else {
            let request = request.header("content-type", "application/json");
            self.agent.run(request.body(body.to_string()).unwrap())
        }
        .unwrap();
        Reply {
            status: response.status().as_u16(),
            etag: response.headers().get("etag").map(|tag| tag.to_str().unwrap().to_owned()),
            body: response.body_mut().read_to_string().unwrap(),
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), None, Value::Null)
    }

    /// Sends `SIGTERM`, and waits until the service has noticed.
    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.next_line("Finishing");
    }

    pub fn wait(mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }

    /// The rest of the next line of output, which must begin with `prefix`.
    fn next_line(&self, prefix: &str) -> String {
        let mut line = String::new();
        self.output.lock().unwrap().read_line(&mut line).unwrap();
        let rest = line.trim_end().strip_prefix(prefix);
        rest.unwrap_or_else(|| panic!("expected {prefix:?}, but the service said {line:?}")).into()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // Either fails only if the service is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
