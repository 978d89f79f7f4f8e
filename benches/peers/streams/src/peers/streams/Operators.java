package peers.streams;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.time.Duration;
import java.util.Arrays;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.WindowStore;
import peers.common.Lifecycle;
import peers.common.Settings;

/** The peer {@code streams-operators}: the jobs {@code updates}, {@code finals} and {@code join} of jobs.rs. */
public final class Operators {
  public static void main(String[] args) {
    Lifecycle.run(lifecycle -> {
      Settings settings = Settings.count();
      String job = args[0];
      var config = Runner.bulkConfig(settings);
      // They speed up only the recovery from a crash, which these jobs do not have.
      config.remove("enable.transactional.statestores");
      config.put("default.key.serde", Serdes.ByteArraySerde.class);
      config.put("default.value.serde", Serdes.ByteArraySerde.class);
      // Or the last windows would wait for a record that never comes.
      config.put("__emit.interval.ms.kstreams.windowed.aggregation__", 0L);
      if (job.equals("updates")) {
        // The cache would merge a window's updates.
        config.put("statestore.cache.max.bytes", 0);
      }
      return Runner.start(topology(job, settings), config, lifecycle);
    });
  }

  private static Topology topology(String job, Settings settings) {
    var builder = new StreamsBuilder();
    KStream<byte[], byte[]> records = builder.stream(settings.inputTopic());
    if (job.equals("join")) {
      records.join(builder.<byte[], byte[]>table(settings.inputTopic() + "-table"), Operators::concatenate)
          .to(settings.outputTopic());
    } else {
      records.groupByKey()
          .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofSeconds(1)))
          .emitStrategy(job.equals("finals") ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate())
          .count(Materialized.<byte[], Long, WindowStore<Bytes, byte[]>>as("counts").withRetention(Duration.ofMinutes(2)))
          .toStream()
          .map((key, count) -> KeyValue.pair(key.key(), (key.window().start() + "=" + count).getBytes(US_ASCII)))
          .to(settings.outputTopic());
    }
    return builder.build();
  }

  private static byte[] concatenate(byte[] value, byte[] row) {
    var both = Arrays.copyOf(value, value.length + row.length);
    System.arraycopy(row, 0, both, value.length, row.length);
    return both;
  }
}
