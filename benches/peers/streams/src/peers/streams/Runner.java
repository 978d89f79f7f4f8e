package peers.streams;

import java.io.IOException;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.CloseOptions.GroupMembershipOperation;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import peers.common.InstanceId;
import peers.common.Lifecycle;
import peers.common.Settings;

/** The configuration and the lifetime that the Kafka Streams peers share. */
final class Runner {
  private Runner() {}

  static Properties config(Settings settings, int threads) throws IOException {
    var config = new Properties();
    config.put("bootstrap.servers", settings.brokers());
    config.put("application.id", settings.applicationId());
    config.put("state.dir", settings.stateDir());
    config.put("num.stream.threads", threads);
    config.put("processing.guarantee", "exactly_once_v2");
    config.put("commit.interval.ms", 100);
    // Without this, a crash wipes the stores and replays their whole changelogs.
    config.put("enable.transactional.statestores", true);
    config.put("main.consumer.group.instance.id", InstanceId.of(settings));
    config.put("main.consumer.session.timeout.ms", 10_000);
    config.put("main.consumer.heartbeat.interval.ms", 1_000);
    // The first write of a transaction can be turned away while the last one is being closed.
    config.put("producer.retry.backoff.ms", 10);
    config.put("producer.compression.type", "lz4");
    return config;
  }

  /** For a job with no call. */
  static Properties bulkConfig(Settings settings) throws IOException {
    var config = config(settings, 2);
    config.put("producer.batch.size", 256 * 1024);
    config.put("main.consumer.max.poll.records", 5_000);
    config.put("buffered.records.per.partition", 10_000);
    config.put("statestore.cache.max.bytes", 64 << 20);
    return config;
  }

  static AutoCloseable start(Topology topology, Properties config, Lifecycle lifecycle) {
    var streams = new KafkaStreams(topology, config);
    streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
    streams.setStateListener((state, previous) -> {
      if (state == KafkaStreams.State.ERROR) {
        lifecycle.fail(new IllegalStateException("Kafka Streams stopped with an error"));
      }
    });
    streams.start();
    // A static member would otherwise keep its partitions until its session ends.
    return () -> streams.close(CloseOptions.timeout(Duration.ofSeconds(30))
        .withGroupMembershipOperation(GroupMembershipOperation.LEAVE_GROUP));
  }
}
