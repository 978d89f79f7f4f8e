//! Stands between one client program and the test's brokers, on loopback, and holds back chosen messages.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use umavez_demo::kafka::{Cluster, TIMEOUT};

use crate::harness::PATIENCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Produce = 0,
    Metadata = 3,
    OffsetFetch = 9,
    FindCoordinator = 10,
    JoinGroup = 11,
    Heartbeat = 12,
    SyncGroup = 14,
    InitProducerId = 22,
    AddPartitionsToTxn = 24,
    AddOffsetsToTxn = 25,
    EndTxn = 26,
    TxnOffsetCommit = 28,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Request,
    Response,
}

struct Snare {
    api: i16,
    side: Side,
    containing: Vec<u8>,
    caught: Sender<Held>,
}

#[derive(Default)]
struct State {
    snares: Vec<Snare>,
    requests: HashMap<i16, usize>,
    connections: Vec<TcpStream>,
    is_down: bool,
}

#[derive(Clone)]
pub(crate) struct Proxy {
    pub(crate) address: String,
    /// Each broker's host and port as responses give them, and the same for its stand-in.
    disguises: Arc<[(Vec<u8>, Vec<u8>)]>,
    state: Arc<Mutex<State>>,
}

/// Its connection waits until this is dropped, and then goes on with the message.
pub(crate) struct Held {
    frame: Vec<u8>,
    broker: String,
    ends: [TcpStream; 2],
    rewritten: Sender<Vec<u8>>,
}

pub(crate) struct Trap(Receiver<Held>);

impl Trap {
    #[track_caller]
    pub(crate) fn wait(self) -> Held {
        self.0.recv_timeout(PATIENCE).expect("the message never came")
    }
}

impl Held {
    /// Neither side gets anything more on this connection.
    pub(crate) fn hang_up(&self) {
        self.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }

    pub(crate) fn pass_on_as(mut self, rewrite: impl FnOnce(&mut [u8])) {
        rewrite(&mut self.frame);
        self.rewritten.send(self.frame).unwrap();
    }

    /// Gives a request to its broker after all, and returns the response.
    pub(crate) fn deliver_late(&self) -> Vec<u8> {
        let mut broker = TcpStream::connect(&self.broker).unwrap();
        broker.write_all(&self.frame).unwrap();
        read_frame(&mut broker).unwrap()
    }
}

impl Proxy {
    pub(crate) fn start(cluster: &Cluster) -> Self {
        let metadata = cluster.admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
        let listen = |broker: &rdkafka::metadata::MetadataBroker| {
            assert!(matches!(broker.host(), "127.0.0.1" | "localhost"), "these tests need brokers on loopback");
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let named = |host: &str, port: i32| [host.as_bytes(), &port.to_be_bytes()].concat();
            let stand_in = named("127.0.0.1", listener.local_addr().unwrap().port().into());
            (
                (listener, format!("{}:{}", broker.host(), broker.port())),
                (named(broker.host(), broker.port()), stand_in),
            )
        };
        let (listeners, disguises): (Vec<_>, Vec<_>) = metadata.brokers().iter().map(listen).unzip();
        let address = listeners[0].0.local_addr().unwrap().to_string();
        let proxy = Self { address, disguises: disguises.into(), state: Arc::default() };
        for (listener, broker) in listeners {
            let proxy = proxy.clone();
            std::thread::spawn(move || {
                listener.incoming().flatten().for_each(|client| _ = proxy.connect(client, &broker))
            });
        }
        proxy
    }

    pub(crate) fn trap(&self, api: Api, side: Side) -> Trap {
        self.trap_containing(api, side, "")
    }

    /// Catches the next such message that has these bytes in it.
    pub(crate) fn trap_containing(&self, api: Api, side: Side, bytes: impl AsRef<[u8]>) -> Trap {
        let (caught, trap) = mpsc::channel();
        self.state.lock().unwrap().snares.push(Snare {
            api: api as i16,
            side,
            containing: bytes.as_ref().into(),
            caught,
        });
        Trap(trap)
    }

    pub(crate) fn requests(&self, api: Api) -> usize {
        self.state.lock().unwrap().requests.get(&(api as i16)).copied().unwrap_or(0)
    }

    /// While it is down, every connection is closed.
    pub(crate) fn set_down(&self, is_down: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_down = is_down;
        state.connections.drain(..).for_each(|connection| _ = connection.shutdown(Shutdown::Both));
    }

    fn connect(&self, client: TcpStream, broker: &str) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        if state.is_down {
            return Ok(());
        }
        state.connections.retain(|connection| connection.peer_addr().is_ok());
        state.connections.push(client.try_clone()?);
        let (upstream, apis) = (TcpStream::connect(broker)?, Arc::new(Mutex::new(HashMap::new())));
        for (side, from, to) in [(Side::Request, &client, &upstream), (Side::Response, &upstream, &client)] {
            to.set_nodelay(true)?;
            let (proxy, ends, broker, apis) =
                (self.clone(), [from.try_clone()?, to.try_clone()?], broker.to_owned(), apis.clone());
            std::thread::spawn(move || {
                while proxy.pass_on(side, &ends, &broker, &apis).is_ok() {}
                ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
            });
        }
        Ok(())
    }

    /// `apis` has the API of each request under way, by its correlation id.
    fn pass_on(
        &self,
        side: Side,
        ends: &[TcpStream; 2],
        broker: &str,
        apis: &Mutex<HashMap<Vec<u8>, i16>>,
    ) -> io::Result<()> {
        let mut frame = read_frame(&mut &ends[0])?;
        let api = if side == Side::Request {
            let api = i16::from_be_bytes([frame[4], frame[5]]);
            apis.lock().unwrap().insert(frame[8..12].to_vec(), api);
            *self.state.lock().unwrap().requests.entry(api).or_default() += 1;
            api
        } else {
            apis.lock().unwrap().remove(&frame[4..8]).unwrap()
        };
        if side == Side::Response && [Api::Metadata as i16, Api::FindCoordinator as i16].contains(&api) {
            for (real, stand_in) in self.disguises.iter() {
                while let Some(at) = find(&frame, real) {
                    frame[at..][..stand_in.len()].copy_from_slice(stand_in);
                }
            }
        }
        let fits =
            |snare: &mut Snare| (snare.api, snare.side) == (api, side) && find(&frame, &snare.containing).is_some();
        let snare = self.state.lock().unwrap().snares.extract_if(.., fits).next();
        if let Some(snare) = snare {
            let ((rewritten, released), ends) = (mpsc::channel(), [ends[0].try_clone()?, ends[1].try_clone()?]);
            _ = snare.caught.send(Held { frame: frame.clone(), broker: broker.to_owned(), ends, rewritten });
            frame = released.recv().unwrap_or(frame);
        }
        (&ends[1]).write_all(&frame)
    }
}

/// With its length.
fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}

fn find(frame: &[u8], bytes: &[u8]) -> Option<usize> {
    (0..frame.len()).find(|&at| frame[at..].starts_with(bytes))
}
