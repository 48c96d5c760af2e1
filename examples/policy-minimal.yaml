# A complete policy. Perch finds the Deployment from the Service's selector, the routes
# from their backendRefs, and the metrics from the MetricSource named "default".
#
# Each new pod template gets more and more of the traffic, in steps that fit the Service's. It is rolled
# back if it fails more often than the running version, or is slower.
apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata:
  name: checkout
spec:
  service: checkout
