# A team's releases, in its chat. A channel serves the policies of its own namespace.
#
#   kubectl create secret generic slack --from-literal=url="$SLACK_WEBHOOK_URL"
#   perch alert test releases
apiVersion: perch.delivery/v1alpha1
kind: AlertChannel
metadata:
  name: releases
spec:
  slack:
    urlFrom: {name: slack, key: url}
  # Left out, these are the four that need a person.
  events: [Started, Promoted, RolledBack, StableDown, HeldWithoutData, AwaitingApproval]
  # A failed candidate's last log lines. Mind that logs may hold private data.
  logLines: 10
