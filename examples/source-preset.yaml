# The source that policies read unless they name another. The chart can create it too.
apiVersion: perch.delivery/v1alpha1
kind: MetricSource
metadata:
  name: default
spec:
  address: http://prometheus-operated.monitoring:9090
  # Also istio, linkerd, envoy-gateway, opentelemetry and client-golang.
  preset: traefik
