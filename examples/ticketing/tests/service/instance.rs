//! The service as a child process.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::client::{Client, STAFF_KEY};

/// Only a hang takes this long, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Instance {
    process: Child,
    output: Lines,
    errors: Lines,
    pub url: String,
}

type Lines = Arc<Mutex<Vec<String>>>;

impl Instance {
    /// Starts the service on a free port, and waits until it listens.
    pub fn start(redis_url: Option<&str>, settings: &[(&str, &str)]) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_ticketing"))
            .env_clear()
            .envs([("PORT", "0"), ("STAFF_KEY", STAFF_KEY), ("REQUESTS_PER_MINUTE", "10000")])
            .envs(redis_url.map(|url| ("REDIS_URL", url)))
            .envs(settings.iter().copied())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let output = collect(process.stdout.take().unwrap());
        let errors = collect(process.stderr.take().unwrap());
        let mut this = Self { process, output, errors, url: String::new() };
        this.url = this.line("Listening on ");
        this
    }

    /// A client of `tenant` that has no token.
    pub fn client(&self, tenant: &str) -> Client {
        Client::new(&self.url, tenant)
    }

    /// The rest of each line of output so far that begins with `prefix`.
    pub fn lines(&self, prefix: &str) -> Vec<String> {
        let output = self.output.lock().unwrap();
        output.iter().filter_map(|line| line.strip_prefix(prefix)).map(String::from).collect()
    }

    /// Waits for the first such line.
    pub fn line(&self, prefix: &str) -> String {
        until(&format!("the service says {prefix:?}"), || {
            self.assert_no_errors();
            self.lines(prefix).into_iter().next()
        })
    }

    pub fn assert_no_errors(&self) {
        assert_eq!(self.errors.lock().unwrap().clone(), [""; 0]);
    }

    pub fn kill(&self) {
        kill_process(Pid::from_child(&self.process), Signal::KILL).unwrap();
    }

    /// Sends `SIGTERM`, and waits until the service has noticed.
    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.line("Finishing");
    }

    pub fn assert_exits_cleanly(mut self) {
        assert!(until("the service exits", || self.process.try_wait().unwrap()).success());
        self.assert_no_errors();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{} reported: {:#?}", self.url, self.errors.lock().unwrap());
        }
        // Either fails only if the service is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn collect(pipe: impl Read + Send + 'static) -> Lines {
    let lines = Lines::default();
    let sink = Arc::clone(&lines);
    let read = BufReader::new(pipe).lines().map_while(Result::ok);
    thread::spawn(move || read.for_each(|line| sink.lock().unwrap().push(line)));
    lines
}

/// Repeats `attempt` until it gives a value.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
