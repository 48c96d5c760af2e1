# Apply these in the controller's namespace, where a channel serves every namespace.
apiVersion: perch.delivery/v1alpha1
kind: AlertChannel
metadata:
  name: alertmanager
spec:
  alertmanager:
    # Every replica, not a load balancer.
    urls:
      - http://alertmanager-0.alertmanager.monitoring:9093
      - http://alertmanager-1.alertmanager.monitoring:9093
    labels: {team: platform}  # for routing
---
apiVersion: perch.delivery/v1alpha1
kind: AlertChannel
metadata:
  name: pager
spec:
  pagerDuty:
    routingKeyFrom: {name: pagerduty, key: routing-key}
  # A rollback has already contained the harm. Wake someone only if stable is down too.
  events: [StableDown]
  policySelector:
    matchLabels: {tier: critical}
