# An app's own metrics, in a Mimir. A policy picks it with `analysis: {source: app}`.
apiVersion: perch.delivery/v1alpha1
kind: MetricSource
metadata:
  name: app
spec:
  address: https://mimir.example.com/prometheus
  auth:
    # The Secret is in the controller's namespace.
    bearerToken: {name: mimir, key: token}
    headers:
      - {name: X-Scope-OrgID, value: shop}
  selectors:
    - requests: shop_requests_total
      latency: shop_request_duration_seconds  # a histogram, without _bucket
      # Values are regular expressions. $pods tells the two versions apart.
      labels: {namespace: $namespace, pod: $pods}
      errors: [{status: "5.."}]
      # Probes would dilute the errors.
      ignore: [{path: /healthz}]
