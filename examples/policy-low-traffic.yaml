# A Service with a few requests a minute. Small steps would learn nothing, so there is one large one.
# `perch plan` says how long the requests take to come.
apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata:
  name: checkout
spec:
  service: checkout
  canary:
    steps:
      - {weight: 50, for: 10m}
  analysis:
    minRequests: 20
    # At night even those may not come. By default the run would hold, and raise an alert.
    # Promote lets it go on unjudged, though never while Prometheus is down.
    noData: {after: 30m, then: Promote}
    # This needs no traffic.
    criteria:
      - {name: no-crashes, expr: candidate.restarts == 0}
