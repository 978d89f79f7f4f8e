import static java.nio.charset.StandardCharsets.US_ASCII;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Random;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.WindowStore;

/**
 * Gives umavez and Kafka Streams the same backlog in turn, and checks that they write the same records.
 * {@code Race BROKERS UMAVEZ RECORDS KEYS ROUNDS JOB...} is the race, and {@code Race peer ...} Kafka Streams' side of it.
 */
final class Race {
  private static final int PARTITIONS = 8;

  private final String brokers;
  private final String prefix = "race-" + System.currentTimeMillis();
  private final Admin admin;
  private int runs;

  private Race(String brokers) {
    this.brokers = brokers;
    admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers));
  }

  public static void main(String[] arguments) throws Exception {
    if (arguments[0].equals("peer")) {
      peer(arguments[1], arguments[2], arguments[3], arguments[4], arguments[5], arguments[6]);
      return;
    }
    var race = new Race(arguments[0]);
    int records = Integer.parseInt(arguments[2]);
    var java = List.of(ProcessHandle.current().info().command().orElse("java"), "-Xmx1g", "-XX:+UseParallelGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", System.getProperty("java.class.path"), "Race", "peer");
    try {
      race.fill(records, Integer.parseInt(arguments[3]));
      var jobs = Arrays.copyOfRange(arguments, 5, arguments.length);
      // A broker that is still compiling itself takes a fifth of the machine.
      for (int round = 0; round < 3; round++) {
        race.run(jobs[0], "warm-up", List.of(arguments[1]), records);
        race.run(jobs[0], "warm-up", java, records);
      }
      for (var job : jobs) {
        var ours = new ArrayList<Result>();
        var theirs = new ArrayList<Result>();
        for (int round = 0; round < Integer.parseInt(arguments[4]); round++) {
          ours.add(race.run(job, "umavez", List.of(arguments[1]), records));
          theirs.add(race.run(job, "streams", java, records));
          if (ours.get(round).digest != theirs.get(round).digest) {
            throw new IllegalStateException("the two wrote other records for " + job);
          }
        }
        System.out.printf("%-8s by the medians, %.2f times the rate and %.2f times less CPU%n%n", job,
            median(ours, Result::rate) / median(theirs, Result::rate),
            median(theirs, Result::micros) / median(ours, Result::micros));
      }
    } finally {
      race.deleteTopics(race.prefix);
      race.admin.close();
    }
  }

  /** Tuned as for the best rate with the same outputs. The cache would merge a window's updates, so that job has none. */
  private static void peer(String job, String brokers, String id, String input, String table, String stateDir) {
    var builder = new StreamsBuilder();
    KStream<byte[], byte[]> records = builder.stream(input);
    if (job.equals("join")) {
      records.join(builder.<byte[], byte[]>table(table), Race::concatenate).to(id + "-output");
    } else {
      records.groupByKey()
          .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(1)))
          .emitStrategy(job.equals("finals") ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate())
          .count(Materialized.<byte[], Long, WindowStore<Bytes, byte[]>>as("counts").withRetention(Duration.ofMinutes(2)))
          .toStream()
          .map((key, count) -> KeyValue.pair(key.key(), (key.window().start() + "=" + count).getBytes(US_ASCII)))
          .to(id + "-output");
    }
    var settings = new Properties();
    settings.putAll(Map.of("bootstrap.servers", brokers, "application.id", id, "state.dir", stateDir,
        "num.stream.threads", 2, "processing.guarantee", "exactly_once_v2", "commit.interval.ms", 100,
        "default.key.serde", Serdes.ByteArraySerde.class, "default.value.serde", Serdes.ByteArraySerde.class));
    settings.putAll(Map.of("producer.retry.backoff.ms", 10, "producer.compression.type", "lz4",
        "producer.batch.size", 256 << 10, "main.consumer.max.poll.records", 5000, "buffered.records.per.partition", 10_000,
        "statestore.cache.max.bytes", job.equals("updates") ? 0 : 64 << 20,
        "__emit.interval.ms.kstreams.windowed.aggregation__", 0L));
    new KafkaStreams(builder.build(), settings).start();
  }

  private static byte[] concatenate(byte[] value, byte[] row) {
    var both = Arrays.copyOf(value, value.length + row.length);
    System.arraycopy(row, 0, both, value.length, row.length);
    return both;
  }

  /** A row of 20 bytes for each key, and then records of 200 bytes, ten for each millisecond. */
  private void fill(int records, int keys) throws Exception {
    create(prefix + "-input", "delete");
    create(prefix + "-table", "compact");
    var random = new Random(1);
    long start = System.currentTimeMillis() - records / 10 - 1000;
    var settings = Map.<String, Object>of("bootstrap.servers", brokers, "compression.type", "lz4", "batch.size", 64 << 10,
        "linger.ms", 50, "max.in.flight.requests.per.connection", 1);
    try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
      for (int key = 0; key < keys; key++) {
        producer.send(new ProducerRecord<>(prefix + "-table", null, start - 1, text("card-", key, 0), text("row", key, 20)));
      }
      for (int index = 0; index < records; index++) {
        var key = text("card-", random.nextInt(keys), 0);
        producer.send(new ProducerRecord<>(prefix + "-input", null, start + index / 10, key, text("", random.nextLong(), 200)));
      }
    }
  }

  private static byte[] text(String start, long number, int length) {
    var text = (start + number).getBytes(US_ASCII);
    return length == 0 ? text : Arrays.copyOf(text, length);
  }

  private record Result(double rate, double micros, long digest) {}

  private static double median(List<Result> results, ToDoubleFunction<Result> figure) {
    return results.stream().mapToDouble(figure).sorted().toArray()[results.size() / 2];
  }

  /** It is timed from the first tenth to the last record, which leaves out the start and much of a JVM's warm-up. */
  private Result run(String job, String name, List<String> program, int records) throws Exception {
    var id = prefix + "-" + ++runs + "-" + name;
    var stateDir = Files.createTempDirectory("race");
    create(id + "-output", "delete");
    var command = new ArrayList<>(program);
    command.addAll(List.of(job, brokers, id, prefix + "-input", prefix + "-table", stateDir.toString()));
    var process = new ProcessBuilder(command).inheritIO().start();
    try {
      long first = awaitOffsets(id, process, records / 10);
      long began = System.nanoTime();
      var cpu = process.info().totalCpuDuration().orElseThrow();
      long timed = awaitOffsets(id, process, records) - first;
      double rate = timed * 1e9 / (System.nanoTime() - began);
      double micros = process.info().totalCpuDuration().orElseThrow().minus(cpu).toNanos() / 1e3 / timed;
      var peak = Files.readAllLines(Path.of("/proc/" + process.pid() + "/status")).stream()
          .filter(line -> line.startsWith("VmHWM")).findFirst().orElseThrow().replaceAll("\\D", "");
      long[] outputs = readOutputs(id + "-output");
      System.out.printf("%-8s %-8s %,9.0f records/s %6.1f us of CPU each %5d MiB %,10d outputs%n", job, name, rate, micros,
          Long.parseLong(peak) >> 10, outputs[0]);
      return new Result(rate, micros, outputs[1]);
    } finally {
      process.destroyForcibly().waitFor();
      deleteTopics(id);
      new ProcessBuilder("rm", "-rf", stateDir.toString()).start().waitFor();
    }
  }

  private long awaitOffsets(String group, Process process, long least) throws Exception {
    while (process.isAlive()) {
      long done = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().entrySet().stream()
          .filter(it -> it.getKey().topic().equals(prefix + "-input") && it.getValue() != null)
          .mapToLong(it -> it.getValue().offset()).sum();
      if (done >= least) {
        return done;
      }
      Thread.sleep(50);
    }
    throw new IllegalStateException(group + " has ended");
  }

  /** How many there are, and a digest that their order does not change. */
  private long[] readOutputs(String topic) throws InterruptedException {
    Thread.sleep(1000);
    var settings = Map.<String, Object>of("bootstrap.servers", brokers, "isolation.level", "read_committed");
    try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      var partitions = IntStream.range(0, PARTITIONS).mapToObj(it -> new TopicPartition(topic, it)).toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      var ends = new HashMap<>(consumer.endOffsets(partitions));
      long[] found = new long[2];
      while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          found[0]++;
          found[1] += (Arrays.hashCode(record.key()) | 1L) * Arrays.hashCode(record.value()) + record.timestamp();
        }
      }
      return found;
    }
  }

  private void create(String topic, String policy) throws Exception {
    admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 1).configs(Map.of("cleanup.policy", policy))))
        .all().get();
  }

  private void deleteTopics(String start) throws Exception {
    admin.deleteTopics(admin.listTopics().names().get().stream().filter(it -> it.startsWith(start)).toList()).all().get();
  }
}
