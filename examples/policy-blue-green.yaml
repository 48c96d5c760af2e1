# For versions that must not serve side by side, or a Service without a Gateway API route.
# The switch is made in the Service's selector.
apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata:
  name: checkout
spec:
  service: checkout
  blueGreen:
    # The new version runs at full size behind the Service checkout-preview.
    preview: 2m
    # The switch waits for `perch approve checkout`.
    approval: true
    # It is then judged on all traffic. Going back in this time starts no pod.
    keepPrevious: 10m
  # A change to a ConfigMap or Secret that the pods use is a release too.
  trackConfig: true
