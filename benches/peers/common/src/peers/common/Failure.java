package peers.common;

import java.util.concurrent.CompletionException;

/** A reason for having no score, classified as antifraude does it. */
final class Failure extends RuntimeException {
  enum Kind {
    /** Retried, and counted by the breaker. */
    UNAVAILABLE,
    /** Counted by the breaker, but another attempt would end the same way. */
    UNUSABLE,
    /** The event's own fault. */
    PERMANENT,
    /** No call was made. */
    BREAKER_OPEN
  }

  static final Failure NOT_A_PURCHASE =
      new Failure(Kind.PERMANENT, "the value is not a JSON object with an event id", 0);
  private static final Failure REFUSED = new Failure(Kind.BREAKER_OPEN, "the circuit breaker is open", 0);

  final Kind kind;
  final long retryAfterMs;

  Failure(Kind kind, String message, long retryAfterMs) {
    // These are expected, so they skip the cost of a stack trace.
    super(message, null, false, false);
    this.kind = kind;
    this.retryAfterMs = retryAfterMs;
  }

  /** An attempt ends only in a score or a failure, so any other error is the breaker's refusal. */
  static Failure of(Throwable error) {
    Throwable cause = error instanceof CompletionException ? error.getCause() : error;
    return cause instanceof Failure failure ? failure : REFUSED;
  }
}
