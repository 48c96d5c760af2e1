# A release that tests, people and the clock must all agree to. A rollback waits for none of them.
apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata:
  name: checkout
spec:
  service: checkout
  hooks:
    # Runs once the candidate is ready, before any request reaches it.
    - name: smoke
      when: BeforeTraffic
      job:
        template:
          spec:
            containers:
              - name: smoke
                image: curlimages/curl
                args: [--fail, $(PERCH_CANDIDATE_URL)/healthz]
    # Retry makes a hook a gate: it is asked until it answers 2xx.
    - name: change-freeze
      when: BeforePromotion
      onFailure: Retry
      interval: 1m
      http:
        url: https://changes.example.com/gate
        headersFrom: changes-token  # a Secret, whose keys are sent as headers
  canary:
    steps:
      # Only requests with this header reach the candidate, until `perch approve checkout`.
      # They count towards analysis.minRequests, so the testers must send that many.
      - match:
          headers: [{name: x-preview, value: "1"}]
        for: 2m
        approval: true
      - {weight: 10, for: 5m}
      - {weight: 50, for: 5m}
  analysis:
    minRequests: 20
  # Outside these, a run keeps its step.
  windows:
    - {days: [Mon, Tue, Wed, Thu], start: "09:00", end: "16:00", timeZone: Europe/Berlin}
