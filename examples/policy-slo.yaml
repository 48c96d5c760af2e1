# A busy Service with objectives of its own.
apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata:
  name: checkout
spec:
  service: checkout
  canary:
    steps:
      - {weight: 0.5, for: 5m}   # percent, so one request in 200
      - {weight: 5, for: 5m}
      - {weight: 25, for: 5m}
      - {weight: 100, for: 10m}  # full load, while the old pods are still warm
  analysis:
    # A step does not pass on fewer. A bad candidate is rolled back without waiting for them.
    minRequests: 1000
    # The comparison with stable finds regressions that stay within the objectives.
    compare:
      errors: {tolerance: 1.25}
      latency: {tolerance: 1.2, warmup: 2m}  # time for caches to fill
    # Each query runs once for each version, and must give one number.
    queries:
      lag: max(consumer_lag{namespace="$namespace", pod=~"$pods"})
    criteria:
      - {name: errors, expr: candidate.errorRate < 0.005}
      - {name: latency, expr: candidate.p99 < 0.5}  # seconds
      - {name: no-crashes, expr: candidate.restarts == 0}
      # Reported, but never acted on: a way to try a new criterion.
      - name: lag
        expr: candidate.queries.lag <= 2 * stable.queries.lag + 100
        observeOnly: true
