//! Steps that write to topics.

use std::sync::Arc;

use crate::codec::{Decode, Encode, Shared};
use crate::record::{Cause, Failure};
use crate::task::Gate;
use crate::topology::Stream;
use crate::topology::graph::{NodeId, Op};

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Ends the stream: writes each value to `topic`, with its record's key, timestamp and trace
    /// headers. Readers of that topic must use `isolation.level=read_committed`.
    pub fn to(self, topic: impl Into<String>, codec: impl Encode<V>) {
        self.write(Op::Sink(vec![topic.into()]), codec, |_| Some(0));
    }

    /// Like [`to`](Self::to), into the one of `topics` that `choose` names for each value. The list lets the start check
    /// and create them. Another name makes the record a permanent dead letter.
    pub fn to_one_of<Name: AsRef<str>>(
        self,
        topics: impl IntoIterator<Item: Into<String>>,
        choose: impl Fn(&V) -> Name + Send + Sync + 'static,
        codec: impl Encode<V>,
    ) {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        self.topology.require(!topics.is_empty(), || "`to_one_of` needs at least one topic".into());
        self.write(Op::Sink(topics.clone()), codec, move |value| {
            let chosen = choose(value);
            topics.iter().position(|topic| topic == chosen.as_ref())
        });
    }

    /// Ends the stream with no output, where its steps are of use by themselves.
    pub fn end(self) {
        self.attach(Op::End, |_| Arc::new(|_, _| Ok(())));
    }

    /// Sends each value to the partition of its key, through the topic `APPLICATION-NAME-repartition`, so that steps
    /// with state can follow. The topic is purged as it is read.
    ///
    /// What follows runs in tasks of its own, with its own dead letters. It has as many partitions as the topic that it
    /// is merged or joined with, or else as the input.
    ///
    /// ```
    /// use umavez::codec::{Nullable, Text};
    ///
    /// let topology = umavez::Topology::new();
    /// let words = topology.stream("lines", Text).flat_map(|line| Vec::from_iter(line.split(' ').map(String::from)));
    /// words.key_by(String::clone).repartition("words", Text).count("counts").to_stream().to("counts", Nullable(Text));
    ///
    /// let mut job = umavez::testing::TestDriver::new(topology);
    /// job.send("any", "to be or not to be");
    /// job.run_until_idle();
    /// assert_eq!(job.records("counts").last().unwrap().text(), "2");
    /// ```
    pub fn repartition<C: Encode<V> + Decode>(self, name: &str, codec: C) -> Stream<'t, C::Item> {
        let codec = Arc::new(codec);
        let writer = self.write(Op::Repartition(name.to_owned()), Shared(codec.clone()), |_| Some(0));
        let mut read = Stream::read(self.topology, Op::Repartitioned(name.to_owned()), vec![writer], Shared(codec));
        read.lag = self.lag;
        read
    }

    /// Names the topic for this stream's dead letters. Default: `<input>.<application id>.dlq`.
    pub fn dead_letters_to(self, topic: impl Into<String>) -> Self {
        self.mark(Op::DeadLettersTo(topic.into()))
    }

    fn write(
        &self,
        op: Op,
        codec: impl Encode<V>,
        choose: impl Fn(&V) -> Option<usize> + Send + Sync + 'static,
    ) -> NodeId {
        self.attach(op, move |wiring| {
            let topics = wiring.topics.clone();
            Gate::InOrder.before(move |pass, value| match choose(&value) {
                Some(index) => pass.output(topics[index], &codec, &value),
                None => {
                    Err(Failure::new(Cause::Unwritable, "the topic that was chosen is not in the sink's list").into())
                }
            })
        })
    }
}
