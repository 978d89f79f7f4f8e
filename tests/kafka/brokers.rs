//! A cluster that one test has to itself, to set up as it likes and to kill.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;
use umavez_demo::kafka::Cluster;

/// Of the SCRAM user `app`.
pub(crate) const PASSWORD: &str = "s3cret-of-the-test";

pub(crate) struct Brokers {
    pub(crate) port: u16,
    /// For the test's own files, such as keys.
    pub(crate) dir: TempDir,
    /// Each broker is a JVM, so one such cluster runs on a machine at a time.
    _turn: File,
}

impl Brokers {
    /// Finds ports, and starts nothing.
    pub(crate) fn new() -> Self {
        let _turn = File::create(std::env::temp_dir().join("umavez-test-brokers.lock")).unwrap();
        _turn.lock().unwrap();
        // Below the ports that the system gives to outgoing connections.
        let are_free = |&first: &u16| (first..first + 10).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        Self { port: (29500..30500).step_by(10).find(are_free).unwrap(), dir: TempDir::new().unwrap(), _turn }
    }

    /// `properties` go over those of `scripts/kafka`.
    pub(crate) fn start(&self, nodes: usize, properties: &str) -> &'static Cluster {
        let mut script = self.script();
        script
            .env("KAFKA_PROPERTIES", properties)
            .env("KAFKA_SCRAM", format!("SCRAM-SHA-512=[name=app,password={PASSWORD}]"));
        let brokers = succeed(script.args(["start", &nodes.to_string()]));
        Box::leak(Box::new(Cluster::connect(brokers.trim()).unwrap()))
    }

    pub(crate) fn kill(&self, node: usize) {
        succeed(self.script().args(["kill", &node.to_string()]));
    }

    pub(crate) fn up(&self, node: usize) {
        succeed(self.script().args(["up", &node.to_string()]));
    }

    pub(crate) fn tool(&self, class: &str, arguments: &[String]) {
        succeed(self.script().args(["tool", class]).args(arguments));
    }

    fn script(&self) -> Command {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka"));
        script.env("KAFKA_PORT", self.port.to_string()).env("KAFKA_OWNER", std::process::id().to_string());
        // A broker that lives for a minute spends more on Java's optimising compiler than it gets back.
        script.env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1");
        script
    }
}

impl Drop for Brokers {
    fn drop(&mut self) {
        _ = self.script().arg("stop").status();
    }
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
