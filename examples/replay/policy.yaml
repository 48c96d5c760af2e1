apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata: {name: checkout}
spec:
  service: checkout
