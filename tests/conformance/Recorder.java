import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.Random;
import java.util.function.Function;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.SlidingWindows;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.StateStore;

/**
 * Runs seeded random inputs through Kafka Streams, and writes a file for each case. A line is
 * {@code seed N}, an input {@code > TOPIC KEY TIMESTAMP VALUE}, or an output of the input above it,
 * {@code < KEY TIMESTAMP VALUE}. A dash is a null. tests/driver/conformance.rs has the same
 * topologies for umavez.
 */
final class Recorder {
  private static final int INPUTS = 60;
  private static final Duration SIZE = Duration.ofMillis(20);
  private static final Duration GRACE = Duration.ofMillis(10);

  private final Path folder;
  private final int seeds;

  private Recorder(Path folder, int seeds) {
    this.folder = folder;
    this.seeds = seeds;
  }

  public static void main(String[] arguments) throws IOException {
    var recorder = new Recorder(Files.createDirectories(Path.of(arguments[0])), Integer.parseInt(arguments[1]));
    recorder.aggregations();
    recorder.windows("updates", EmitStrategy.onWindowUpdate());
    recorder.windows("finals", EmitStrategy.onWindowClose());
    recorder.joins();
    recorder.partitions();
  }

  private void aggregations() throws IOException {
    record("count", 1, b -> grouped(b).count().toStream().mapValues(count -> count.toString()));
    record("reduce", 1, b -> grouped(b).reduce(Recorder::greater).toStream());
    record("aggregate", 1, b -> grouped(b).aggregate(() -> "", (key, value, all) -> last(all + value)).toStream());
    record("table", 1, b -> table(b, "left")
        .filter((key, value) -> value.compareTo("m") < 0, Materialized.as("early"))
        .mapValues(value -> value + value)
        .toStream());
    // The sliding window that ends at a record is that record's trailing window.
    record("trailing", 1, b -> spell(grouped(b)
        .windowedBy(SlidingWindows.ofTimeDifferenceAndGrace(SIZE.minusMillis(1), GRACE))
        .aggregate(() -> "", (key, value, all) -> sorted(all + value))));
  }

  private void windows(String emits, EmitStrategy strategy) throws IOException {
    var tumbling = TimeWindows.ofSizeAndGrace(SIZE, GRACE);
    var hopping = tumbling.advanceBy(Duration.ofMillis(7));
    var session = SessionWindows.ofInactivityGapAndGrace(GRACE, GRACE);
    record("tumbling_count_" + emits, 1,
        b -> spell(grouped(b).windowedBy(tumbling).emitStrategy(strategy).count(kept())));
    record("tumbling_reduce_" + emits, 1,
        b -> spell(grouped(b).windowedBy(tumbling).emitStrategy(strategy).reduce(Recorder::greater, kept())));
    record("hopping_aggregate_" + emits, 1, b -> spell(grouped(b).windowedBy(hopping).emitStrategy(strategy)
        .aggregate(() -> "", (key, value, all) -> all + value, kept())));
    record("session_count_" + emits, 1,
        b -> spell(grouped(b).windowedBy(session).emitStrategy(strategy).count(kept())));
    record("session_aggregate_" + emits, 1, b -> spell(grouped(b).windowedBy(session).emitStrategy(strategy)
        .aggregate(() -> "", (key, value, all) -> all + value, (key, first, second) -> first + second, kept())));
  }

  /** With the default retention, a window may be deleted before its final result is written. */
  private static <V, S extends StateStore> Materialized<String, V, S> kept() {
    return Materialized.<String, V, S>as("windows").withRetention(Duration.ofHours(1));
  }

  private void joins() throws IOException {
    record("stream_table_inner", 2, b -> stream(b, "left").join(table(b, "right"), Recorder::pair));
    record("stream_table_left", 2, b -> stream(b, "left").leftJoin(table(b, "right"), Recorder::pair));
    record("stream_global_inner", 2,
        b -> stream(b, "left").join(b.<String, String>globalTable("right"), Recorder::foreignKey, Recorder::pair));
    record("stream_global_left", 2,
        b -> stream(b, "left").leftJoin(b.<String, String>globalTable("right"), Recorder::foreignKey, Recorder::pair));
    var window = JoinWindows.ofTimeDifferenceAndGrace(GRACE, GRACE);
    record("stream_stream_inner", 2, b -> stream(b, "left").join(stream(b, "right"), Recorder::pair, window));
    record("stream_stream_left", 2, b -> stream(b, "left").leftJoin(stream(b, "right"), Recorder::pair, window));
    record("stream_stream_outer", 2, b -> stream(b, "left").outerJoin(stream(b, "right"), Recorder::pair, window));
    record("table_table_inner", 2, b -> table(b, "left").join(table(b, "right"), Recorder::pair).toStream());
    record("table_table_left", 2, b -> table(b, "left").leftJoin(table(b, "right"), Recorder::pair).toStream());
    record("table_table_outer", 2, b -> table(b, "left").outerJoin(table(b, "right"), Recorder::pair).toStream());
  }

  /** Each line is a key and its partition among 12. */
  private void partitions() throws IOException {
    var random = new Random(0);
    var lines = new StringBuilder();
    for (int length = 0; length < INPUTS; length++) {
      var key = random.ints(length % 13, 0, 6).mapToObj(it -> "ab7-çã".substring(it, it + 1)).reduce("", String::concat);
      lines.append(key + " " + BuiltInPartitioner.partitionForKey(key.getBytes(UTF_8), 12) + "\n");
    }
    Files.writeString(folder.resolve("partitions.txt"), lines);
  }

  private void record(String name, int topics, Function<StreamsBuilder, KStream<String, String>> topology)
      throws IOException {
    var lines = new StringBuilder();
    for (int seed = 0; seed < seeds; seed++) {
      var builder = new StreamsBuilder();
      topology.apply(builder).to("out");
      lines.append("seed " + seed + "\n");
      try (var driver = new TopologyTestDriver(builder.build(), settings())) {
        feed(driver, name, topics, new Random(31L * name.hashCode() + seed), lines);
      }
    }
    Files.writeString(folder.resolve(name + ".txt"), lines);
  }

  private static void feed(TopologyTestDriver driver, String name, int topics, Random random, StringBuilder lines) {
    var out = driver.createOutputTopic("out", new StringDeserializer(), new StringDeserializer());
    var earlier = new ArrayList<Input>();
    long time = 1000;
    for (int index = 0; index < INPUTS; index++) {
      // A third have the timestamp of the one before, a quarter are out of order, and some of those are late.
      time += random.nextInt(3) == 0 ? 0 : random.nextInt(1, 9);
      // umavez believes a partition's first timestamp only with its second.
      boolean isPlain = index < 2;
      long timestamp = time - (!isPlain && random.nextInt(4) == 0 ? random.nextInt(45) : 0);
      var topic = random.nextInt(topics) == 0 ? "left" : "right";
      var key = !isPlain && random.nextInt(20) == 0 ? null : "k" + random.nextInt(3);
      var value = !isPlain && random.nextInt(7) == 0 ? null : Character.toString('a' + random.nextInt(26));
      if (key == null || value == null) {
        // In umavez a record moves the stream time even if it reaches no window.
        timestamp = Math.min(timestamp, highest(earlier));
      }
      var input = new Input(topic, key, timestamp);
      if (key != null && value != null && differs(name, input, earlier)) {
        continue;
      }
      if (key != null && value != null) {
        earlier.add(input);
      }
      driver.createInputTopic(topic, new StringSerializer(), new StringSerializer()).pipeInput(key, value, timestamp);
      lines.append("> " + topic + " " + dash(key) + " " + timestamp + " " + dash(value) + "\n");
      for (var result : out.readRecordsToList()) {
        lines.append("< " + dash(result.key()) + " " + result.timestamp() + " " + dash(result.value()) + "\n");
      }
    }
  }

  private record Input(String topic, String key, long timestamp) {}

  /** Inputs on which umavez differs on purpose are left out. The tests of windows pin what it does with them. */
  private static boolean differs(String name, Input input, List<Input> earlier) {
    long gap = GRACE.toMillis();
    long closed = highest(earlier) - 2 * gap;
    var near = earlier.stream().filter(it -> it.key.equals(input.key) && Math.abs(it.timestamp - input.timestamp) <= gap);
    if (name.startsWith("session")) {
      // Kafka Streams opens a closed session again.
      return near.anyMatch(it -> it.timestamp < closed);
    }
    if (!name.startsWith("stream_stream")) {
      return false;
    }
    // A late record finds the partners that it has yet to delete, and one within the grace does not wait for any.
    return input.timestamp < closed
        ? near.anyMatch(it -> !it.topic.equals(input.topic))
        : input.timestamp < closed + gap && !name.endsWith("inner");
  }

  private static long highest(List<Input> inputs) {
    return inputs.stream().mapToLong(Input::timestamp).max().orElse(0);
  }

  private static Properties settings() {
    var settings = new Properties();
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    // A cache would merge updates, and these two intervals make results wait for the wall clock.
    settings.put("statestore.cache.max.bytes", 0);
    settings.put("__emit.interval.ms.kstreams.windowed.aggregation__", 0L);
    settings.put("__emit.interval.ms.kstreams.outer.join.spurious.results.fix__", 0L);
    return settings;
  }

  /** umavez leaves tombstones out of a stream at its source. */
  private static KStream<String, String> stream(StreamsBuilder builder, String topic) {
    return builder.<String, String>stream(topic).filter((key, value) -> value != null);
  }

  private static KGroupedStream<String, String> grouped(StreamsBuilder builder) {
    return stream(builder, "left").groupByKey();
  }

  private static KTable<String, String> table(StreamsBuilder builder, String topic) {
    return builder.table(topic, Materialized.as(topic + "-table"));
  }

  private static <V> KStream<String, String> spell(KTable<Windowed<String>, V> windows) {
    return windows.toStream().map((key, value) ->
        KeyValue.pair(key.key(), key.window().start() + ".." + key.window().end() + "=" + dash(value)));
  }

  private static String foreignKey(String key, String value) {
    return "k" + value.charAt(0) % 4;
  }

  private static String pair(String left, String right) {
    return dash(left) + "+" + dash(right);
  }

  private static String greater(String first, String second) {
    return first.compareTo(second) < 0 ? second : first;
  }

  private static String last(String letters) {
    return letters.substring(Math.max(0, letters.length() - 5));
  }

  private static String sorted(String letters) {
    return letters.chars().sorted().mapToObj(Character::toString).reduce("", String::concat);
  }

  private static String dash(Object value) {
    return value == null ? "-" : value.toString();
  }
}
