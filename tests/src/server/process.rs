//! A `redis-server` process and its directory, neither of which can outlive the test process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

use crate::wait::until_some;

/// Waits for its input to close, which even `kill -9` of the test process brings about, then
/// removes the directory and kills its own process group, which the server has joined.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf "$0"; kill -s KILL 0"#;

/// What a data server and a sentinel log once they serve. Asking over the port instead could
/// reach some other program that got there first.
const READY: [&str; 2] = ["Ready to accept connections", "Sentinel ID is"];

#[derive(Debug)]
pub(super) struct Process {
    state: Mutex<State>,
    watchdog: Child,
    dir: TempDir,
}

#[derive(Debug)]
enum State {
    Down,
    Running(Child),
    Paused(Child),
}

impl Process {
    /// Prepares the directory. Nothing runs in it until [`Self::start`].
    pub(super) fn new() -> Self {
        let dir = TempDir::with_prefix("cas-").expect("cannot create a temporary directory");
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG])
            .arg(dir.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("cannot run sh");
        Self { state: Mutex::new(State::Down), watchdog, dir }
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Returns once the server is ready, or with its log if it exits first.
    pub(super) async fn start(&self, args: &[String]) -> Result<(), String> {
        self.kill();
        let log = File::create(self.log_path()).expect("cannot create the server's log");
        let child = Command::new("redis-server")
            .args(args)
            .current_dir(self.dir())
            .process_group(Pid::from_child(&self.watchdog).as_raw_nonzero().get())
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("cannot share the server's log"))
            .stderr(log)
            .spawn()
            .expect("cannot run redis-server from PATH; `tests/run` installs it");
        *self.state.lock() = State::Running(child);

        until_some("redis-server has started", || async {
            let exited = self.has_exited();
            let log = self.log();
            let ready = READY.iter().any(|line| log.contains(line));
            if exited { Some(Err(log)) } else { ready.then_some(Ok(())) }
        })
        .await
    }

    pub(super) fn kill(&self) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Down);
        if let State::Running(mut child) | State::Paused(mut child) = state {
            // Either fails only if the server is already gone.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub(super) fn pause(&self) {
        self.transition(|state| match state {
            State::Running(child) => {
                let pid = Pid::from_child(&child);
                kill_process(pid, Signal::STOP).expect("cannot pause the server");
                // Signals are asynchronous: until this returns, the server might still answer.
                waitpid(Some(pid), WaitOptions::UNTRACED).expect("the server did not pause");
                State::Paused(child)
            }
            other => other,
        });
    }

    pub(super) fn resume(&self) {
        self.transition(|state| match state {
            State::Paused(child) => {
                kill_process(Pid::from_child(&child), Signal::CONT).expect("cannot resume");
                State::Running(child)
            }
            other => other,
        });
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(*self.state.lock(), State::Running(_))
    }

    pub(super) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join("log")
    }

    fn has_exited(&self) -> bool {
        match &mut *self.state.lock() {
            State::Running(child) | State::Paused(child) => !matches!(child.try_wait(), Ok(None)),
            State::Down => true,
        }
    }

    fn transition(&self, next: impl FnOnce(State) -> State) {
        let mut state = self.state.lock();
        *state = next(std::mem::replace(&mut state, State::Down));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // `wait` closes the watchdog's input, which is its cue.
        let _ = self.watchdog.wait();
    }
}
