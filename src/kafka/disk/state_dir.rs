//! The folder that gives an instance its identity. A restart on the same one fences its
//! predecessor at once, and causes no rebalance.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::config::Config;
use crate::error::Error;

/// Of the folder's layout.
const VERSION: &str = "1";

pub(in crate::kafka) struct StateDir {
    pub(in crate::kafka) path: PathBuf,
    pub(in crate::kafka) instance_id: String,
    /// The system releases it when the process ends, however that happens.
    _lock: File,
}

impl StateDir {
    pub(in crate::kafka) fn lock(config: &Config) -> Result<Self, Error> {
        let path = config.state_dir.join(&config.application_id);
        let shown = path.display();
        let unusable = |error: io::Error| {
            Error::Disk(format!(
                "cannot use the state directory {shown}: {error}. Choose one that this user can write to."
            ))
        };
        create_private(&path).map_err(unusable)?;
        let lock = File::create(path.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(error),
            TryLockError::WouldBlock => Error::Disk(format!(
                "the state directory {shown} is locked by another process. Stop that process, or give each instance a state directory of its own."
            )),
        })?;
        let identity = read_or_create(&path.join("instance")).map_err(unusable)?;
        let id = identity
            .trim()
            .split_once(' ')
            .filter(|&(version, _)| version == VERSION)
            .and_then(|(_, id)| Uuid::parse_str(id).ok());
        let id = id.ok_or_else(|| {
            Error::Disk(format!(
                "the state directory {shown} is damaged, or from a later release. Delete it: it is rebuilt from Kafka."
            ))
        })?;
        Ok(Self { path, instance_id: id.to_string(), _lock: lock })
    }
}

/// The stores hold keys and answers, which are nobody else's business.
fn create_private(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

fn read_or_create(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        writeln!(file, "{VERSION} {}", Uuid::new_v4())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
    }
    fs::read_to_string(path)
}
