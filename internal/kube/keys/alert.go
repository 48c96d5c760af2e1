package keys

const (
	// AlertFinalizer keeps a run until its events are in the outbox of every channel that wants them. It does not wait
	// for the alerts to be delivered.
	AlertFinalizer = "perch.delivery/alert"
	// PolicyLabels annotates a run with its policy's labels, so that channels can still select the run after the policy is deleted.
	PolicyLabels = "perch.delivery/policy-labels"
	// Fault annotates a run with the latest fault that its version has had since its promotion, as JSON.
	Fault = "perch.delivery/fault"
	// AlertTest annotates a channel. Each new value asks for one test alert.
	AlertTest = "perch.delivery/test"
)
