//! Lets a restore go on reading while another thread writes what it has read.

use std::sync::{Arc, OnceLock, mpsc};

use crate::error::Error;
use crate::record::Outbox;
use crate::store::{Space, Storage, Value, Visitor};

enum Order {
    Write(Space, Outbox),
    Report(mpsc::Sender<()>),
}

/// Writes keep their order, and none follows one that failed. All else waits for them, and fails if one has.
pub(in crate::kafka) struct WriteBehind {
    storage: Arc<dyn Storage>,
    orders: mpsc::SyncSender<Order>,
    failure: Arc<OnceLock<Error>>,
}

impl WriteBehind {
    /// Up to `room` writes wait in memory.
    pub(in crate::kafka) fn start(storage: Arc<dyn Storage>, room: usize) -> Result<Self, Error> {
        // Weak, or the thread could keep the state directory locked after the restore has ended.
        let ((orders, received), weak) = (mpsc::sync_channel(room), Arc::downgrade(&storage));
        let failure = Arc::new(OnceLock::new());
        let first_failure = failure.clone();
        crate::kafka::spawn("load", move || {
            for order in received {
                match order {
                    Order::Write(space, entries) => {
                        let storage = weak.upgrade().filter(|_| first_failure.get().is_none());
                        _ = storage.and_then(|it| it.write(space, &entries).err()).map(|it| first_failure.set(it));
                    }
                    Order::Report(reply) => _ = reply.send(()),
                }
            }
        })?;
        Ok(Self { storage, orders, failure })
    }

    fn check(&self) -> Result<(), Error> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(in crate::kafka) fn settle(&self) -> Result<(), Error> {
        let (reply, replied) = mpsc::channel();
        _ = self.orders.send(Order::Report(reply));
        replied.recv().map_err(|_| crate::kafka::panicked()).and_then(|()| self.check())
    }
}

impl Storage for WriteBehind {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Value>, Error> {
        self.settle().and_then(|()| self.storage.get(space, key))
    }

    fn write(&self, space: Space, entries: &Outbox) -> Result<(), Error> {
        self.check()?;
        self.orders.send(Order::Write(space, entries.clone())).map_err(|_| crate::kafka::panicked())
    }

    fn wipe(&self, space: Space) -> Result<(), Error> {
        self.settle().and_then(|()| self.storage.wipe(space))
    }

    fn scan(&self, space: Space, from: &[u8], visit: &mut Visitor<'_>) -> Result<(), Error> {
        self.settle().and_then(|()| self.storage.scan(space, from, visit))
    }
}

#[test]
fn a_read_sees_every_write_before_it_and_none_is_made_after_one_that_failed() {
    use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

    /// It counts its writes, which are slow, and fails the third.
    #[derive(Default)]
    struct Disk(AtomicU8);

    impl Storage for Disk {
        fn get(&self, _: Space, _: &[u8]) -> Result<Option<Value>, Error> {
            Ok(Some(Value::from_slice(&[self.0.load(SeqCst)])))
        }

        fn write(&self, _: Space, _: &Outbox) -> Result<(), Error> {
            std::thread::sleep(std::time::Duration::from_millis(20));
            if self.0.fetch_add(1, SeqCst) == 2 { Err(Error::Disk("full".into())) } else { Ok(()) }
        }

        fn wipe(&self, _: Space) -> Result<(), Error> {
            Ok(())
        }

        fn scan(&self, _: Space, _: &[u8], _: &mut Visitor<'_>) -> Result<(), Error> {
            Ok(())
        }
    }

    let (disk, space) = (Arc::new(Disk::default()), Space([0; Space::LENGTH]));
    let behind = WriteBehind::start(disk.clone(), 8).unwrap();
    let get_after_two_writes = || {
        (0..2).for_each(|_| _ = behind.write(space, &Outbox::default()));
        behind.get(space, b"")
    };
    assert_eq!(get_after_two_writes(), Ok(Some(Value::from_slice(&[2]))));
    assert_eq!((get_after_two_writes(), disk.0.load(SeqCst)), (Err(Error::Disk("full".into())), 3));
    assert!(behind.write(space, &Outbox::default()).is_err());
}
