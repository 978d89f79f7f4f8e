package peers.common;

import java.io.Serializable;

/** The variables of antifraude and of the count example. Serializable because Flink ships it to its operators. */
public record Settings(
    String brokers,
    String applicationId,
    String inputTopic,
    String outputTopic,
    String dlqTopic,
    String providerUrl,
    int maxInFlight,
    String stateDir)
    implements Serializable {

  public static Settings antifraude() {
    return new Settings(
        optional("ANTIFRAUDE_BROKERS", "localhost:9092"),
        optional("ANTIFRAUDE_APPLICATION_ID", "antifraude-service"),
        optional("ANTIFRAUDE_INPUT_TOPIC", "compras.autorizadas"),
        optional("ANTIFRAUDE_OUTPUT_TOPIC", "compras.analisadas"),
        optional("ANTIFRAUDE_DLQ_TOPIC", "compras.autorizadas.antifraude.dlq"),
        required("ANTIFRAUDE_PROVIDER_URL"),
        Integer.parseInt(optional("ANTIFRAUDE_MAX_IN_FLIGHT", "256")),
        required("ANTIFRAUDE_STATE_DIR"));
  }

  /** Counting has no dead letters and no provider. */
  public static Settings count() {
    return new Settings(
        required("COUNT_BROKERS"),
        required("COUNT_APPLICATION_ID"),
        required("COUNT_INPUT_TOPIC"),
        required("COUNT_OUTPUT_TOPIC"),
        null,
        null,
        0,
        required("COUNT_STATE_DIR"));
  }

  private static String optional(String name, String fallback) {
    return System.getenv().getOrDefault(name, fallback);
  }

  private static String required(String name) {
    String value = System.getenv(name);
    if (value == null || value.isEmpty()) {
      throw new IllegalArgumentException(name + " must be set");
    }
    return value;
  }
}
