//! Runs a service as a real process, to be stopped, killed and asked for its pages.

use std::ffi::OsStr;
use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::kafka::eventually;

/// A program that can be started again and again. Dropping it kills it.
pub struct Service {
    command: Command,
    log: PathBuf,
    child: Option<Child>,
}

impl Service {
    /// Its output goes to `log`. Variables that begin with `prefix` are not inherited; `set` adds them.
    pub fn new(program: &Path, arguments: &[&str], prefix: &str, log: PathBuf) -> Self {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null());
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
        Self { command, log, child: None }
    }

    /// `antifraude run`, with its topics named after `id` and its state and log in `dir`.
    pub fn antifraude(program: &Path, brokers: &str, id: &str, provider_url: &str, dir: &Path) -> Self {
        let mut service = Self::new(program, &["run"], "ANTIFRAUDE_", dir.join("antifraude.log"));
        service
            .set("ANTIFRAUDE_BROKERS", brokers)
            .set("ANTIFRAUDE_APPLICATION_ID", id)
            .set("ANTIFRAUDE_STATE_DIR", dir.join("state"));
        for (name, topic) in ["INPUT", "OUTPUT", "DLQ"].into_iter().zip(topics_of(id)) {
            service.set(&format!("ANTIFRAUDE_{name}_TOPIC"), topic);
        }
        service
            .set("ANTIFRAUDE_PROVIDER_URL", provider_url)
            .set("ANTIFRAUDE_PROVIDER_FORMAT", "plain")
            .set("ANTIFRAUDE_LISTEN", "127.0.0.1:0");
        service
    }

    /// Sets a variable for the next start.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.command.env(name, value);
        self
    }

    /// The file that it runs.
    pub fn program(&self) -> &Path {
        self.command.get_program().as_ref()
    }

    /// Another command, with this one's variables and no terminal.
    pub fn with_settings(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.stdin(Stdio::null());
        command
    }

    /// Starts it, after killing it if it runs.
    pub fn start(&mut self) -> anyhow::Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log)?;
        let child = self.command.stdout(log.try_clone()?).stderr(log).spawn();
        self.child = Some(child.with_context(|| format!("cannot run {}", self.command.get_program().display()))?);
        Ok(())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Fails if it is not running.
    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        self.require_alive()?;
        Ok(kill_process(Pid::from_child(self.child.as_ref().context("it is not running")?), signal)?)
    }

    /// Sends SIGTERM, and requires a clean end.
    pub fn stop(&mut self) -> anyhow::Result<()> {
        self.signal(Signal::TERM)?;
        let status = self.wait()?;
        if !status.success() {
            bail!("the service ended with {status}:\n{}", self.log());
        }
        Ok(())
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        let child = self.child.as_mut().context("it is not running")?;
        let status = eventually(|| child.try_wait()?.context("the service does not end"))?;
        self.child = None;
        Ok(status)
    }

    /// Fails, with the log, if it was started and has ended by itself.
    pub fn require_alive(&mut self) -> anyhow::Result<()> {
        match self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(status) => bail!("the service ended with {status}:\n{}", self.log()),
            None => Ok(()),
        }
    }

    /// Of the running process.
    pub fn id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// All that it has written, over all its starts.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The input, output and dead-letter topics that [`Service::antifraude`] uses.
pub fn topics_of(id: &str) -> [String; 3] {
    ["compras.autorizadas", "compras.analisadas", "dlq"].map(|name| format!("{id}.{name}"))
}

/// A loopback address that nothing listens on.
pub fn free_address() -> anyhow::Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// The status and body of a page.
pub fn get(address: SocketAddr, path: &str) -> anyhow::Result<(u16, String)> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<bytes::Bytes>>();
    let page = async {
        let (head, body) = client.get(format!("http://{address}{path}").parse()?).await?.into_parts();
        Ok((head.status.as_u16(), String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned()))
    };
    crate::RUNTIME.block_on(async { tokio::time::timeout(Duration::from_secs(2), page).await })?
}

/// The sum of the series in a Prometheus page that begin with `series`.
pub fn metric(page: &str, series: &str) -> f64 {
    page.lines()
        .filter(|line| line.starts_with(series))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}
