package peers.common;

import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.circuitbreaker.CircuitBreakerConfig;
import io.github.resilience4j.retry.Retry;
import io.github.resilience4j.retry.RetryConfig;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;

/** antifraude's default retry and breaker, in Resilience4j's terms. */
final class Policies {
  private static final int FAILURES_IN_A_ROW = 20;

  private Policies() {}

  static Retry retry() {
    return Retry.of("provider", RetryConfig.custom()
        .maxAttempts(4)
        .retryOnException(error -> Failure.of(error).kind == Failure.Kind.UNAVAILABLE)
        .intervalBiFunction((attempt, result) ->
            Math.max(backoffMs(attempt), Failure.of(result.getLeft()).retryAfterMs))
        .build());
  }

  static CircuitBreaker breaker() {
    CircuitBreaker breaker = CircuitBreaker.of("provider", CircuitBreakerConfig.custom()
        .slidingWindowType(CircuitBreakerConfig.SlidingWindowType.TIME_BASED)
        .slidingWindowSize(30)
        .minimumNumberOfCalls(20)
        .failureRateThreshold(50)
        .waitDurationInOpenState(Duration.ofSeconds(30))
        .permittedNumberOfCallsInHalfOpenState(1)
        .recordException(error -> Failure.of(error).kind != Failure.Kind.PERMANENT)
        .writableStackTraceEnabled(false)
        .build());
    // Resilience4j knows only failure rates, so the run of failures is counted here.
    var run = new AtomicInteger();
    breaker.getEventPublisher()
        .onSuccess(event -> run.set(0))
        .onError(event -> {
          if (run.incrementAndGet() == FAILURES_IN_A_ROW) {
            breaker.transitionToOpenState();
          }
        });
    return breaker;
  }

  private static long backoffMs(int attempt) {
    return (100L << (attempt - 1)) + ThreadLocalRandom.current().nextLong(100);
  }
}
