//! The `hook` binary, in a directory and an environment of its own.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{get, wait_for, wait_until};

pub const SECRET: &str = "a test secret";

/// One installation: a working directory, and the variables that its commands get.
pub struct Site {
    pub directory: TempDir,
    pub variables: BTreeMap<String, String>,
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    pub fn new() -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            variables: BTreeMap::new(),
        }
        .with("HOOK_SERVE__LISTEN", "127.0.0.1:0")
        .with("HOOK_ADMIN__LISTEN", "127.0.0.1:0")
        .with("HOOK_OPS_LISTEN", "127.0.0.1:0")
        .with("HOOK_LOG_FORMAT", "json")
        // Nothing listens there, whereas a developer's own Kafka may be at the default.
        .with("KAFKA_BROKERS", "127.0.0.1:1")
        .with("HMAC_SECRET_GITHUB", SECRET)
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// The same settings, with an empty disk.
    pub fn replica(&self) -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            variables: self.variables.clone(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hook"));
        command
            .args(args)
            .current_dir(&self.directory)
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", self.directory.path())
            .envs(&self.variables);
        command
    }

    pub fn run(&self, args: &[&str]) -> Finished {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Finished {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn output(&self, args: &[&str]) -> String {
        let finished = self.run(args);
        assert_eq!(
            finished.code,
            Some(0),
            "hook {args:?}: {}{}",
            finished.stdout,
            finished.stderr
        );
        finished.stdout
    }

    /// Starts a role, and waits until it listens.
    pub fn start(&self, args: &[&str]) -> Running {
        self.start_command(self.command(args))
    }

    pub fn spawn(&self, mut command: Command) -> Running {
        let log = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(&log).unwrap();
        let child = command.stdout(append()).stderr(append()).spawn().unwrap();
        Running { child, log }
    }

    pub fn start_command(&self, command: Command) -> Running {
        let mut running = self.spawn(command);
        wait_until("hook to start", || {
            assert!(
                running.child.try_wait().unwrap().is_none(),
                "hook has exited"
            );
            running.log().contains("serving /healthz")
        });
        running
    }
}

/// Killed when it is dropped, as by kill -9.
pub struct Running {
    child: Child,
    log: NamedTempFile,
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.log().contains(text));
    }

    /// The `address` of the log line whose message starts so.
    pub fn address_of(&self, message: &str) -> SocketAddr {
        let log = self.log();
        let mut lines = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let line = lines.find(|line| {
            line["message"]
                .as_str()
                .is_some_and(|text| text.starts_with(message))
        });
        line.unwrap()["address"].as_str().unwrap().parse().unwrap()
    }

    pub fn ingress(&self) -> SocketAddr {
        self.address_of("receiving webhooks")
    }

    pub fn ops(&self) -> SocketAddr {
        self.address_of("serving /healthz")
    }

    pub fn is_ready(&self) -> bool {
        get(self.ops(), "/readyz").status == 200
    }

    /// The sum of the series that start with `name`, which may go on into the labels.
    pub fn metric(&self, name: &str) -> f64 {
        let metrics = get(self.ops(), "/metrics").body;
        let values = metrics.lines().filter(|line| line.starts_with(name));
        values
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: f64) {
        wait_until(&format!("{name} to be {value}"), || {
            self.metric(name) == value
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// SIGTERM, after which it must exit cleanly and in time.
    pub fn stop(mut self) -> String {
        let started = Instant::now();
        self.signal("TERM");
        let status = wait_for("hook to exit", || self.child.try_wait().unwrap());
        assert!(
            status.success() && started.elapsed() < Duration::from_secs(25),
            "{status}"
        );
        self.log()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("hook's log:\n{}", self.log());
        }
    }
}
