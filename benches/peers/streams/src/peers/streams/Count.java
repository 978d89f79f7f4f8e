package peers.streams;

import static java.nio.charset.StandardCharsets.US_ASCII;

import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;
import peers.common.Lifecycle;
import peers.common.Settings;

/** The peer {@code streams-count}. */
public final class Count {
  private static final String STORE = "counts";

  public static void main(String[] args) {
    Lifecycle.run(lifecycle -> {
      Settings settings = Settings.count();
      return Runner.start(topology(settings), Runner.bulkConfig(settings), lifecycle);
    });
  }

  private static Topology topology(Settings settings) {
    var bytes = Serdes.ByteArray();
    var builder = new StreamsBuilder();
    builder.addStateStore(
        Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), bytes, Serdes.Long())
            .withCachingEnabled());
    builder.stream(settings.inputTopic(), Consumed.with(bytes, bytes))
        .processValues(Increment::new, STORE)
        .to(settings.outputTopic(), Produced.with(bytes, bytes));
    return builder.build();
  }

  /** Forwards every count itself, so the store's cache merges writes but not outputs. */
  private static final class Increment implements FixedKeyProcessor<byte[], byte[], byte[]> {
    private FixedKeyProcessorContext<byte[], byte[]> context;
    private KeyValueStore<byte[], Long> counts;

    @Override
    public void init(FixedKeyProcessorContext<byte[], byte[]> context) {
      this.context = context;
      counts = context.getStateStore(STORE);
    }

    @Override
    public void process(FixedKeyRecord<byte[], byte[]> in) {
      if (in.key() == null) {
        return;
      }
      Long before = counts.get(in.key());
      long count = before == null ? 1 : before + 1;
      counts.put(in.key(), count);
      context.forward(in.withValue(Long.toString(count).getBytes(US_ASCII)));
    }
  }
}
